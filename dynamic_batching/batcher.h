// Joins the rows of concurrent calls into batches, and deals each batch's results back out.
//
// Callers run Compute. One server repeats GetInputs, its function, and SetOutputs (or Fail).
// Or there is no server: callers run Join, which gives one of them each batch, and that one runs
// the function and Answer. A call that finds no batch under way then stays on its own thread.

#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_util.h"

namespace dynamic_batching {
namespace {

namespace tf = tensorflow;
using Clock = std::chrono::steady_clock;
using Tensors = std::vector<tf::Tensor>;
using Reply = std::function<void(const absl::Status&, const Tensors&)>;

struct Call {
  Tensors inputs;
  Reply reply;  // Empty once the caller has had its answer.
  Reply serve;  // After Join, it is sent the batch that this call heads, in place of `reply`.
  Clock::time_point arrival;
  int64_t rows = 0;
  int64_t rows_taken = 0;
  std::vector<Tensors> answers;  // One for each batch that held some of its rows.
};

// The rows [begin, end) of a call. A call that does not fit in a batch is split.
struct Piece {
  std::shared_ptr<Call> call;
  int64_t begin, end;
};

Tensors SliceRows(const Tensors& tensors, int64_t begin, int64_t end) {
  Tensors slices;
  for (const tf::Tensor& tensor : tensors) slices.push_back(tensor.Slice(begin, end));
  return slices;
}

absl::Status JoinRows(const std::vector<Tensors>& parts, Tensors* joined) {
  for (size_t i = 0; i < parts[0].size(); ++i) {
    Tensors column;
    for (const Tensors& part : parts) {
      column.push_back(part[i].IsAligned() ? part[i] : tf::tensor::DeepCopy(part[i]));
      tf::TensorShape shape = part[i].shape();
      shape.set_dim(0, column[0].dim_size(0));
      if (shape != column[0].shape()) {
        return absl::InvalidArgumentError(absl::StrCat(
            "Shapes in one batch may differ only in their first dimension, but got ",
            column[0].shape().DebugString(), " and ", part[i].shape().DebugString(), "."));
      }
    }
    tf::Tensor whole = column[0];
    if (column.size() > 1) TF_RETURN_IF_ERROR(tf::tensor::Concat(column, &whole));
    joined->push_back(std::move(whole));
  }
  return absl::OkStatus();
}

absl::Status CheckRows(const Tensors& tensors, int64_t rows, const char* kind) {
  for (const tf::Tensor& tensor : tensors) {
    if (tensor.dims() == 0 || tensor.dim_size(0) != rows) {
      return absl::InvalidArgumentError(
          absl::StrCat("Every ", kind, " needs a first dimension of ", rows,
                       ", but one has shape ", tensor.shape().DebugString(), "."));
    }
  }
  return absl::OkStatus();
}

// Replies can run further ops, so they are sent only after the lock is released:
// declare an Outbox before the lock.
class Outbox {
 public:
  ~Outbox() {
    for (auto& send : messages_) send();
  }
  void Add(Reply* reply, absl::Status status, Tensors tensors = {}) {
    if (!*reply) return;
    messages_.push_back([send = std::exchange(*reply, nullptr), status,
                         tensors = std::move(tensors)] { send(status, tensors); });
  }

 private:
  std::vector<std::function<void()>> messages_;
};

class Batcher {
 public:
  Batcher(int64_t minimum_rows, int64_t maximum_rows, int64_t timeout_ms)
      : minimum_rows_(minimum_rows), maximum_rows_(maximum_rows), timeout_(timeout_ms) {}

  bool NeedsTimer() const { return minimum_rows_ > 1 && timeout_.count() >= 0; }

  void Compute(Tensors inputs, Reply reply, Reply serve = nullptr) {
    if (inputs[0].dims() == 0 || inputs[0].dim_size(0) == 0) {
      return reply(absl::InvalidArgumentError("A call needs at least one row."), {});
    }
    auto call = std::make_shared<Call>();
    call->rows = inputs[0].dim_size(0);
    if (auto status = CheckRows(inputs, call->rows, "argument"); !status.ok()) {
      return reply(status, {});
    }
    if (serve && call->rows > maximum_rows_) {
      return reply(absl::InvalidArgumentError("A call that may serve must fit in a batch."), {});
    }
    call->inputs = std::move(inputs);
    call->reply = std::move(reply);
    call->serve = std::move(serve);
    call->arrival = Clock::now();

    Outbox outbox;
    std::lock_guard<std::mutex> lock(mutex_);
    if (closed_) return outbox.Add(&call->reply, Closed());
    waiting_rows_ += call->rows;
    waiting_.push_back(std::move(call));
    Dispatch(&outbox);
  }

  void GetInputs(Reply reply) {
    Outbox outbox;
    std::lock_guard<std::mutex> lock(mutex_);
    if (closed_) return outbox.Add(&reply, Closed());
    if (server_ || !batch_.empty()) {
      return outbox.Add(&reply, absl::FailedPreconditionError("The last batch is unanswered."));
    }
    server_ = std::move(reply);
    Dispatch(&outbox);
  }

  void SetOutputs(const Tensors& outputs) {
    Outbox outbox;
    std::lock_guard<std::mutex> lock(mutex_);
    DealOut(outputs, &outbox);
  }

  // As SetOutputs, for the caller that was given the batch. `reply` gets its own rows.
  void Answer(const Tensors& outputs, Reply reply) {
    Outbox outbox;
    std::lock_guard<std::mutex> lock(mutex_);
    if (batch_.empty()) return outbox.Add(&reply, Closed());
    batch_.front().call->reply = std::move(reply);
    DealOut(outputs, &outbox);
    Dispatch(&outbox);
  }

  void Fail(const absl::Status& status) {
    Outbox outbox;
    std::lock_guard<std::mutex> lock(mutex_);
    FailBatch(status, &outbox);
  }

  void Close() {
    Outbox outbox;
    std::lock_guard<std::mutex> lock(mutex_);
    closed_ = true;
    FailBatch(Closed(), &outbox);
    for (auto& call : waiting_) outbox.Add(&call->reply, Closed());
    waiting_.clear();
    outbox.Add(&server_, Closed());
    changed_.notify_all();
  }

  // Sends off batches that are too small once they have waited long enough. Ends on Close.
  void RunTimer() {
    while (true) {
      Outbox outbox;
      std::unique_lock<std::mutex> lock(mutex_);
      if (closed_) return;
      if (!CanDispatch()) {
        changed_.wait(lock);
      } else if (Clock::now() < Deadline()) {
        changed_.wait_until(lock, Deadline());
      } else {
        Dispatch(&outbox);
      }
    }
  }

 private:
  static absl::Status Closed() { return absl::CancelledError("The batcher is closed."); }
  Clock::time_point Deadline() const { return waiting_.front()->arrival + timeout_; }

  bool CanDispatch() const {
    return !waiting_.empty() && (server_ || (waiting_.front()->serve && batch_.empty()));
  }

  void Dispatch(Outbox* outbox) {
    while (CanDispatch()) {
      const bool overdue = NeedsTimer() && Clock::now() >= Deadline();
      if (waiting_rows_ < minimum_rows_ && !overdue) return changed_.notify_all();
      Tensors inputs;
      if (auto status = JoinRows(TakeBatch(), &inputs); !status.ok()) {
        FailBatch(status, outbox);
      } else if (server_) {
        outbox->Add(&server_, status, std::move(inputs));
      } else {
        Call& first = *batch_.front().call;
        first.reply = nullptr;  // Answer brings another.
        outbox->Add(&first.serve, status, std::move(inputs));
      }
    }
  }

  std::vector<Tensors> TakeBatch() {
    std::vector<Tensors> parts;
    for (int64_t room = maximum_rows_; room > 0 && !waiting_.empty();) {
      std::shared_ptr<Call> call = waiting_.front();
      const int64_t begin = call->rows_taken;
      const int64_t end = call->rows_taken = begin + std::min(call->rows - begin, room);
      room -= end - begin;
      waiting_rows_ -= end - begin;
      parts.push_back(SliceRows(call->inputs, begin, end));
      batch_.push_back({call, begin, end});
      if (end == call->rows) waiting_.pop_front();
    }
    return parts;
  }

  void DealOut(const Tensors& outputs, Outbox* outbox) {
    int64_t rows = 0;
    for (const Piece& piece : batch_) rows += piece.end - piece.begin;
    if (auto status = CheckRows(outputs, rows, "result"); !status.ok()) {
      return FailBatch(status, outbox);
    }
    int64_t row = 0;
    for (const auto& [call, begin, end] : batch_) {
      call->answers.push_back(SliceRows(outputs, row, row + end - begin));
      row += end - begin;
      if (end == call->rows) {
        Tensors whole;
        absl::Status status = JoinRows(call->answers, &whole);
        outbox->Add(&call->reply, status, std::move(whole));
      }
    }
    batch_.clear();
  }

  void FailBatch(const absl::Status& status, Outbox* outbox) {
    for (const auto& [call, begin, end] : batch_) {
      outbox->Add(&call->reply, status);
      if (end < call->rows) {  // The rest of a split call heads the queue, and is now of no use.
        waiting_rows_ -= call->rows - end;
        waiting_.pop_front();
      }
    }
    batch_.clear();
  }

  const int64_t minimum_rows_, maximum_rows_;
  const std::chrono::milliseconds timeout_;  // Negative: wait for ever.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Call>> waiting_;
  int64_t waiting_rows_ = 0;
  std::vector<Piece> batch_;  // What the server is working on.
  Reply server_;              // Set while the server waits for a batch.
  bool closed_ = false;
};

}  // namespace
}  // namespace dynamic_batching
