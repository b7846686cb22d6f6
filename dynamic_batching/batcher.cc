// TensorFlow's ops for the batcher of batcher.h.
//
// The ops that wait are asynchronous, so they hold none of TensorFlow's threads.

#include "batcher.h"

#include <algorithm>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/resource_mgr.h"

namespace dynamic_batching {
namespace {

// The timer shares the batcher, since a reply that it sends may drop the last handle.
struct BatcherResource : tf::ResourceBase {
  explicit BatcherResource(std::shared_ptr<Batcher> shared) : batcher(shared) {
    if (shared->NeedsTimer()) std::thread([shared] { shared->RunTimer(); }).detach();
  }
  ~BatcherResource() override { batcher->Close(); }
  std::string DebugString() const override { return "DynamicBatcher"; }
  const std::shared_ptr<Batcher> batcher;
};

Tensors InputsAfterHandle(tf::OpKernelContext* context) {
  Tensors inputs;
  for (int i = 1; i < context->num_inputs(); ++i) inputs.push_back(context->input(i));
  return inputs;
}

struct CreateOp : tf::OpKernel {
  using OpKernel::OpKernel;
  void Compute(tf::OpKernelContext* context) override {
    auto option = [&](int i) { return context->input(i).scalar<int64_t>()(); };
    auto* resource =
        new BatcherResource(std::make_shared<Batcher>(option(0), option(1), option(2)));
    tf::Tensor handle(tf::DT_RESOURCE, tf::TensorShape({}));
    handle.scalar<tf::ResourceHandle>()() =
        tf::ResourceHandle::MakeRefCountingHandle(resource, context->device()->name());
    context->set_output(0, handle);
  }
};

// An op that acts on the batcher in its first input, and ends when it is replied to.
struct BatcherOp : tf::AsyncOpKernel {
  using AsyncOpKernel::AsyncOpKernel;
  virtual void Run(Batcher& batcher, Tensors inputs, Reply reply) = 0;

  void ComputeAsync(tf::OpKernelContext* context, DoneCallback done) override {
    auto resource = context->input(0).scalar<tf::ResourceHandle>()().GetResource<BatcherResource>();
    OP_REQUIRES_OK_ASYNC(context, resource.status(), done);
    std::shared_ptr<Batcher> batcher = (*resource)->batcher;
    Run(*batcher, InputsAfterHandle(context),
        [context, done](const absl::Status& status, const Tensors& outputs) {
          if (!status.ok()) context->SetStatus(status);
          for (size_t i = 0; status.ok() && i < outputs.size(); ++i) {
            context->set_output(i, outputs[i]);
          }
          done();
        });
  }
};

struct ComputeOp : BatcherOp {
  explicit ComputeOp(tf::OpKernelConstruction* context) : BatcherOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("input_shapes", &shapes));
  }
  void Run(Batcher& batcher, Tensors inputs, Reply reply) override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!shapes[i].IsCompatibleWith(inputs[i].shape())) {
        return reply(absl::InvalidArgumentError(absl::StrCat(
                         "The first call fixed the shape of argument ", i, " as ",
                         shapes[i].DebugString(), ", but got ", inputs[i].shape().DebugString())),
                     {});
      }
    }
    Submit(batcher, std::move(inputs), std::move(reply));
  }
  virtual void Submit(Batcher& batcher, Tensors inputs, Reply reply) {
    batcher.Compute(std::move(inputs), std::move(reply));
  }
  std::vector<tf::PartialTensorShape> shapes;
};

// It outputs either the call's results or a batch to serve, and leaves the other list empty.
struct JoinOp : ComputeOp {
  using ComputeOp::ComputeOp;
  void Submit(Batcher& batcher, Tensors inputs, Reply reply) override {
    auto replying = [&](bool is_answered) -> Reply {
      return [this, reply, is_answered](const absl::Status& status, const Tensors& given) {
        Tensors outputs;
        for (int i = 0; i < num_outputs() - 1; ++i) outputs.emplace_back(output_type(i));
        std::copy(given.begin(), given.end(), outputs.begin() + (is_answered ? shapes.size() : 0));
        outputs.emplace_back(is_answered);
        reply(status, outputs);
      };
    };
    batcher.Compute(std::move(inputs), replying(true), replying(false));
  }
};

struct AnswerOp : BatcherOp {
  using BatcherOp::BatcherOp;
  void Run(Batcher& batcher, Tensors outputs, Reply reply) override {
    batcher.Answer(outputs, std::move(reply));
  }
};

// Closing is how serving normally ends, so it is no error: TensorFlow would log one.
struct GetInputsOp : BatcherOp {
  using BatcherOp::BatcherOp;
  void Run(Batcher& batcher, Tensors, Reply reply) override {
    batcher.GetInputs([this, reply = std::move(reply)](const absl::Status& status, Tensors inputs) {
      const bool is_closed = absl::IsCancelled(status);
      for (int i = 0; is_closed && i < num_outputs() - 1; ++i) inputs.emplace_back(output_type(i));
      inputs.emplace_back(!is_closed);
      reply(is_closed ? absl::OkStatus() : status, std::move(inputs));
    });
  }
};

struct SetOutputsOp : BatcherOp {
  using BatcherOp::BatcherOp;
  void Run(Batcher& batcher, Tensors outputs, Reply reply) override {
    batcher.SetOutputs(outputs);
    reply(absl::OkStatus(), {});
  }
};

struct FailOp : BatcherOp {
  using BatcherOp::BatcherOp;
  void Run(Batcher& batcher, Tensors error, Reply reply) override {
    batcher.Fail(absl::Status(static_cast<absl::StatusCode>(error[0].scalar<int32_t>()()),
                              std::string(error[1].scalar<tf::tstring>()())));
    reply(absl::OkStatus(), {});
  }
};

struct CloseOp : BatcherOp {
  using BatcherOp::BatcherOp;
  void Run(Batcher& batcher, Tensors, Reply reply) override {
    batcher.Close();
    reply(absl::OkStatus(), {});
  }
};

#define REGISTER_BATCHER_OP(name, kernel)                             \
  REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), kernel); \
  REGISTER_OP(name).SetIsStateful().SetShapeFn(tf::shape_inference::UnknownShape)

REGISTER_BATCHER_OP("DynamicBatcherCreate", CreateOp)
    .Input("minimum_batch_size: int64")
    .Input("maximum_batch_size: int64")
    .Input("timeout_ms: int64")
    .Output("batcher: resource");
REGISTER_BATCHER_OP("DynamicBatcherCompute", ComputeOp)
    .Input("batcher: resource")
    .Input("inputs: input_types")
    .Output("outputs: output_types")
    .Attr("input_types: list(type) >= 1")
    .Attr("input_shapes: list(shape) >= 1")
    .Attr("output_types: list(type) >= 1");
REGISTER_BATCHER_OP("DynamicBatcherJoin", JoinOp)
    .Input("batcher: resource")
    .Input("inputs: input_types")
    .Output("batch: input_types")
    .Output("outputs: output_types")
    .Output("is_answered: bool")
    .Attr("input_types: list(type) >= 1")
    .Attr("input_shapes: list(shape) >= 1")
    .Attr("output_types: list(type) >= 1");
REGISTER_BATCHER_OP("DynamicBatcherAnswer", AnswerOp)
    .Input("batcher: resource")
    .Input("outputs: output_types")
    .Output("own_outputs: output_types")
    .Attr("output_types: list(type) >= 1");
REGISTER_BATCHER_OP("DynamicBatcherGetInputs", GetInputsOp)
    .Input("batcher: resource")
    .Output("inputs: input_types")
    .Output("is_open: bool")
    .Attr("input_types: list(type) >= 1");
REGISTER_BATCHER_OP("DynamicBatcherSetOutputs", SetOutputsOp)
    .Input("batcher: resource")
    .Input("outputs: output_types")
    .Attr("output_types: list(type) >= 1");
REGISTER_BATCHER_OP("DynamicBatcherFail", FailOp)
    .Input("batcher: resource")
    .Input("code: int32")
    .Input("message: string");
REGISTER_BATCHER_OP("DynamicBatcherClose", CloseOp).Input("batcher: resource");

}  // namespace
}  // namespace dynamic_batching
