// What lies between the matrix products of a plain torso, each in one pass over memory.
// fused.py says what each op computes. They use TensorFlow's C interface, which compiles in seconds.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <vector>

#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

namespace {

using Shape = std::vector<int64_t>;
using Status = std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)>;
Status NewStatus() { return {TF_NewStatus(), TF_DeleteStatus}; }

using Bfloat16 = uint16_t;  // Its bits. Compilers do not vectorise loops over a struct.

float Load(float value) { return value; }
float Load(Bfloat16 bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value;
  std::memcpy(&value, &wide, 4);
  return value;
}

void Store(float* place, float value) { *place = value; }
void Store(Bfloat16* place, float value) {  // To the nearest, and ties to even.
  uint32_t wide;
  std::memcpy(&wide, &value, 4);
  *place = (value == value ? wide + 0x7fff + (wide >> 16 & 1) : 0x7fc00000) >> 16;
}

template <typename T>
struct Array {
  T* data;
  Shape shape;
  int64_t size;
};

// One run of a kernel: its inputs, its outputs and its two float attributes.
class Call {
 public:
  struct Failed {};
  struct Attributes {
    float scale = 1, slope = 0;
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
    return {static_cast<T*>(TF_TensorData(tensor)), shape, TF_TensorElementCount(tensor)};
  }

  TF_OpKernelContext* const context_;
  Status status_ = NewStatus();
  std::vector<TF_Tensor*> held_;
};

float Leaky(float x, float slope) { return x * (x > 0 ? 1 : slope); }

template <typename T>
float LeakyGradient(T y, T dy, float slope) {
  return Load(dy) * (Load(y) > 0 ? 1 : slope);
}

template <typename From, typename To>
void Convert(Call& call) {
  auto x = call.Input<From>(0);
  auto y = call.Output<To>(0, x.shape);
  for (int64_t i = 0; i < x.size; ++i) Store(y.data + i, Load(x.data[i]));
}

template <typename T>
void Pixels(Call& call) {
  auto x = call.Input<uint8_t>(0);
  auto shifts = call.Input<float>(1);
  call.Require(shifts.size == 1);
  T* __restrict y = call.Output<T>(0, x.shape).data;
  const float scale = call.attributes.scale, shift = *shifts.data;
  for (int64_t i = 0; i < x.size; ++i) Store(y + i, x.data[i] * scale + shift);
}

template <typename T>
void Activate(Call& call) {
  auto y = call.Output<T>(0, call.ShapeOf(0), {0});
  auto x = call.Input<T>(0);
  auto bias = call.Input<float>(1);
  call.Require(!x.shape.empty() && x.shape.back() == bias.size);
  const float slope = call.attributes.slope;
  for (int64_t row = 0; row < x.size; row += bias.size) {
#pragma omp simd
    for (int64_t i = 0; i < bias.size; ++i) {
      Store(y.data + row + i, Leaky(Load(x.data[row + i]) + bias.data[i], slope));
    }
  }
}

template <typename T>
void ActivateGradient(Call& call) {
  auto dx = call.Output<T>(0, call.ShapeOf(1), {1});
  auto y = call.Input<T>(0), dy = call.Input<T>(1);
  call.Require(!y.shape.empty() && y.shape == dy.shape);
  auto dbias = call.Output<float>(1, {y.shape.back()});
  std::fill_n(dbias.data, dbias.size, 0.0f);
  const float slope = call.attributes.slope;
  for (int64_t row = 0; row < y.size; row += dbias.size) {
#pragma omp simd
    for (int64_t i = 0; i < dbias.size; ++i) {
      const float gradient = LeakyGradient(y.data[row + i], dy.data[row + i], slope);
      Store(dx.data + row + i, gradient);
      dbias.data[i] += gradient;
    }
  }
}

// The `small` torso's convolution on images that are mostly zero: only the rest costs time.
constexpr int kSide = 3, kMargin = kSide - 1, kFilters = 16;
using Filters = float __attribute__((vector_size(kFilters * sizeof(float))));
struct alignas(sizeof(Filters)) Cell {
  Filters filters;
};

// Returns a bit for each of the first 64 bytes, or of all, that says whether it is not zero.
uint64_t Nonzero(const uint8_t* bytes, int count) {
  constexpr uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f, kGatherTopBits = 0x0002040810204081;
  uint64_t found = 0, word;
  int i = 0;
  for (count = std::min(count, 64); i + 8 <= count; i += 8) {
    std::memcpy(&word, bytes + i, 8);
    found |= ((((word & kLowBits) + kLowBits) | word) & ~kLowBits) * kGatherTopBits >> 56 << i;
  }
  for (; i < count; ++i) found |= uint64_t{bytes[i] != 0} << i;
  return found;
}

class Planes {
 public:
  Planes(Call& call, const Array<const uint8_t>& images) : data_(images.data) {
    const Shape& shape = images.shape;
    call.Require(shape.size() == 4 && shape[1] >= kSide && shape[2] >= kSide);
    stride_ = shape[2] + kMargin;
    kernel_shape = {kSide, kSide, shape[3], kFilters};
    output_shape = {shape[0], shape[1] - kMargin, shape[2] - kMargin, kFilters};
    canvas.resize((shape[1] + kMargin) * stride_);
    kernel.resize(kSide * kSide * shape[3]);
    for (int row = 0; row < shape[1]; ++row) {
      for (int column = 0; column < shape[2]; ++column) {
        for (int channel = 0; channel < shape[3]; ++channel) {
          places_.push_back({row * stride_ + column, channel});
        }
      }
    }
  }

  // Calls `visit(value, the canvas's cell, the kernel's cell)` for each value but zero, and tap.
  template <typename Visit>
  void ForEachProduct(int64_t image, Visit visit) {
    const int64_t size = places_.size(), channels = kernel_shape[2], stride = stride_;
    const uint8_t* values = data_ + image * size;
    Cell *outputs = canvas.data(), *taps = kernel.data();
    for (int start = 0; start < size; start += 64) {
      for (uint64_t found = Nonzero(values + start, size - start); found; found &= found - 1) {
        const int place = start + __builtin_ctzll(found);
        const auto [pixel, channel] = places_[place];
        const float value = values[place];
#pragma GCC unroll 9
        for (int tap = 0; tap < kSide * kSide; ++tap) {
          const int64_t seen_from = pixel + (kMargin - tap / kSide) * stride + kMargin - tap % kSide;
          visit(value, outputs[seen_from].filters, taps[tap * channels + channel].filters);
        }
      }
    }
  }

  // Calls `visit(a row of the canvas, its place in the output, its length)`.
  template <typename Visit>
  void ForEachRow(int64_t image, Visit visit) {
    const int64_t rows = output_shape[1], length = output_shape[2] * kFilters;
    for (int row = 0; row < rows; ++row) {
      auto* numbers = reinterpret_cast<float*>(&canvas[(row + kMargin) * stride_ + kMargin]);
      visit(numbers, (image * rows + row) * length, length);
    }
  }

  Shape kernel_shape, output_shape;
  std::vector<Cell> canvas;  // One image's outputs, with margins in place of tests at the edges.
  std::vector<Cell> kernel;

 private:
  const uint8_t* data_;
  int stride_;
  std::vector<std::pair<int, int>> places_;  // Of each value: its cell in the canvas, its channel.
};

template <typename T>
void ConvolvePlanes(Call& call) {
  Planes planes(call, call.Input<uint8_t>(0));
  auto kernel = call.Input<float>(1), bias = call.Input<float>(2);
  call.Require(kernel.shape == planes.kernel_shape && bias.size == kFilters);
  Cell biases;
  std::memcpy(&biases, bias.data, sizeof(Cell));
  std::memcpy(planes.kernel.data(), kernel.data, kernel.size * sizeof(float));
  T* y = call.Output<T>(0, planes.output_shape).data;
  const float slope = call.attributes.slope;
  for (int64_t image = 0; image < planes.output_shape[0]; ++image) {
    for (Cell& cell : planes.canvas) cell.filters = biases.filters;
    planes.ForEachProduct(image, [](float x, Filters& sum, Filters& tap) { sum += x * tap; });
    planes.ForEachRow(image, [=](const float* row, int64_t start, int64_t length) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) Store(y + start + i, Leaky(row[i], slope));
    });
  }
}

template <typename T>
void ConvolvePlanesGradient(Call& call) {
  Planes planes(call, call.Input<uint8_t>(0));
  auto y = call.Input<T>(1), dy = call.Input<T>(2);
  call.Require(y.shape == planes.output_shape && dy.shape == y.shape);
  const float slope = call.attributes.slope;
  std::vector<Cell> sums(planes.canvas.size());
  for (int64_t image = 0; image < planes.output_shape[0]; ++image) {
    planes.ForEachRow(image, [&, slope](float* row, int64_t start, int64_t length) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) {
        row[i] = LeakyGradient(y.data[start + i], dy.data[start + i], slope);
      }
    });
    for (size_t i = 0; i < sums.size(); ++i) sums[i].filters += planes.canvas[i].filters;
    planes.ForEachProduct(image, [](float x, Filters& dsum, Filters& tap) { tap += x * dsum; });
  }
  Cell dbias{};
  for (const Cell& sum : sums) dbias.filters += sum.filters;
  auto dkernel = call.Output<float>(0, planes.kernel_shape);
  std::memcpy(dkernel.data, planes.kernel.data(), dkernel.size * sizeof(float));
  std::memcpy(call.Output<float>(1, {kFilters}).data, &dbias, sizeof(Cell));
}

template <void Run(Call&)>
void RegisterKernel(const char* op, TF_DataType type) {
  auto create = [](TF_OpKernelConstruction* node) -> void* {
    auto* attributes = new Call::Attributes;
    TF_OpKernelConstruction_GetAttrFloat(node, "scale", &attributes->scale, NewStatus().get());
    TF_OpKernelConstruction_GetAttrFloat(node, "slope", &attributes->slope, NewStatus().get());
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
  TF_KernelBuilder_TypeConstraint(kernel, "T", type, NewStatus().get());
  TF_RegisterKernelBuilder(op, kernel, NewStatus().get());
}

using Texts = std::initializer_list<const char*>;

template <void InFloat(Call&), void InBfloat16(Call&)>
void Register(const char* name, Texts inputs, Texts outputs, Texts attributes) {
  TF_OpDefinitionBuilder* op = TF_NewOpDefinitionBuilder(name);
  for (const char* each : inputs) TF_OpDefinitionBuilderAddInput(op, each);
  for (const char* each : outputs) TF_OpDefinitionBuilderAddOutput(op, each);
  for (const char* each : attributes) TF_OpDefinitionBuilderAddAttr(op, each);
  TF_OpDefinitionBuilderAddAttr(op, "T: {float, bfloat16}");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, NewStatus().get());
  RegisterKernel<InFloat>(name, TF_FLOAT);
  RegisterKernel<InBfloat16>(name, TF_BFLOAT16);
}

#define REGISTER(kernel, ...) Register<kernel<float>, kernel<Bfloat16>>("Torso" #kernel, __VA_ARGS__)

[[maybe_unused]] const bool registered = [] {
  Register<Convert<float, float>, Convert<float, Bfloat16>>("TorsoNarrow", {"x: float"}, {"y: T"},
                                                            {});
  Register<Convert<float, float>, Convert<Bfloat16, float>>("TorsoWiden", {"x: T"}, {"y: float"},
                                                            {});
  REGISTER(Pixels, {"x: uint8", "shift: float"}, {"y: T"}, {"scale: float"});
  REGISTER(Activate, {"x: T", "bias: float"}, {"y: T"}, {"slope: float"});
  REGISTER(ActivateGradient, {"y: T", "dy: T"}, {"dx: T", "dbias: float"}, {"slope: float"});
  REGISTER(ConvolvePlanes, {"x: uint8", "kernel: float", "bias: float"}, {"y: T"},
           {"slope: float"});
  REGISTER(ConvolvePlanesGradient, {"x: uint8", "y: T", "dy: T"},
           {"dkernel: float", "dbias: float"}, {"slope: float"});
  return true;
}();

}  // namespace
