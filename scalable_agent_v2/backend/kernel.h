// Wraps TensorFlow's C interface for our ops. It compiles in seconds, unlike the C++ interface.

#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

namespace {

using Shape = std::vector<int64_t>;
using Status = std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)>;
Status NewStatus() { return {TF_NewStatus(), TF_DeleteStatus}; }

template <typename T>
struct Array {
  T* data;
  Shape shape;
  int64_t size, bytes;
};

// One run of a kernel: its inputs, its outputs and its float attributes.
class Call {
 public:
  struct Failed {};
  struct Attributes {
    float scale = 1, slope = 0, epsilon = 0;
  };

  Call(TF_OpKernelContext* context, Attributes given) : attributes(given), context_(context) {}
  ~Call() { std::for_each(held_.begin(), held_.end(), TF_DeleteTensor); }

  template <typename T>
  Array<const T> Input(int index) {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context_, index, &tensor, status_.get());
    return Hold<const T>(tensor);
  }

  // It takes over the memory of the input `spare`, if nothing else needs that.
  template <typename T>
  Array<T> Output(int index, const Shape& shape, std::initializer_list<int> spare = {}) {
    int taken;
    return Hold<T>(TF_ForwardInputOrAllocateOutput(context_, spare.begin(), spare.size(), index,
                                                   shape.data(), shape.size(), &taken,
                                                   status_.get()));
  }

  int NumInputs() const { return TF_NumInputs(context_); }

  // Of an input, without holding it: a held one could not be taken over.
  Shape ShapeOf(int index) {
    Shape shape = Input<char>(index).shape;
    TF_DeleteTensor(held_.back());
    held_.pop_back();
    return shape;
  }

  void Require(bool fits) {
    if (!fits) TF_SetStatus(status_.get(), TF_INVALID_ARGUMENT, "The inputs' shapes do not fit.");
    if (TF_GetCode(status_.get()) == TF_OK) return;
    TF_OpKernelContext_Failure(context_, status_.get());
    throw Failed{};
  }

  const Attributes attributes;

 private:
  template <typename T>
  Array<T> Hold(TF_Tensor* tensor) {
    Require(true);
    held_.push_back(tensor);
    Shape shape(TF_NumDims(tensor));
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor, axis);
    return {static_cast<T*>(TF_TensorData(tensor)), shape, TF_TensorElementCount(tensor),
            static_cast<int64_t>(TF_TensorByteSize(tensor))};
  }

  TF_OpKernelContext* const context_;
  Status status_ = NewStatus();
  std::vector<TF_Tensor*> held_;
};

template <void Run(Call&)>
void RegisterKernel(const char* op, std::optional<TF_DataType> type = {}) {
  auto create = [](TF_OpKernelConstruction* node) -> void* {
    auto* attributes = new Call::Attributes;
    TF_OpKernelConstruction_GetAttrFloat(node, "scale", &attributes->scale, NewStatus().get());
    TF_OpKernelConstruction_GetAttrFloat(node, "slope", &attributes->slope, NewStatus().get());
    TF_OpKernelConstruction_GetAttrFloat(node, "epsilon", &attributes->epsilon, NewStatus().get());
    return attributes;
  };
  auto compute = [](void* attributes, TF_OpKernelContext* context) {
    try {
      Call call(context, *static_cast<Call::Attributes*>(attributes));
      Run(call);
    } catch (Call::Failed) {  // The context has the cause.
    }
  };
  auto destroy = [](void* attributes) { delete static_cast<Call::Attributes*>(attributes); };
  TF_KernelBuilder* kernel = TF_NewKernelBuilder(op, "CPU", create, compute, destroy);
  if (type) TF_KernelBuilder_TypeConstraint(kernel, "T", *type, NewStatus().get());
  TF_RegisterKernelBuilder(op, kernel, NewStatus().get());
}

using Texts = std::vector<const char*>;

void DefineOp(const char* name, Texts inputs, Texts outputs, Texts attributes, bool is_stateful) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const char* each : inputs) TF_OpDefinitionBuilderAddInput(op, each);
  for (const char* each : outputs) TF_OpDefinitionBuilderAddOutput(op, each);
  for (const char* each : attributes) TF_OpDefinitionBuilderAddAttr(op, each);
  TF_OpDefinitionBuilderSetIsStateful(op, is_stateful);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, NewStatus().get());
}

}  // namespace
