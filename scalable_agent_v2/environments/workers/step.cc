// Steps a worker's environments from inside a graph, with no Python and so without the GIL.
//
// It handles only a step that succeeds quickly. Whatever else happens, it leaves the worker's
// reply unread, and `Worker.finish_step` then waits for it, explains an error or stops the run.

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "../../backend/kernel.h"

namespace {

constexpr int kPatienceMilliseconds = 10;  // Beside a longer step, Python costs little.

// Messages of Python's multiprocessing.connection: a big-endian length, and then the bytes.
constexpr char kQuietStep[] = {0, 0, 0, 1, '+'};  // process.QUIET_STEP
constexpr char kEmptyReply[] = {0, 0, 0, 0};

bool Exchange(int socket) {
  if (send(socket, kQuietStep, sizeof(kQuietStep), MSG_NOSIGNAL) < 0) return false;
  pollfd waiting{socket, POLLIN, 0};
  char reply[sizeof(kEmptyReply)];
  return poll(&waiting, 1, kPatienceMilliseconds) == 1 &&
         recv(socket, reply, sizeof(reply), MSG_PEEK | MSG_DONTWAIT) == sizeof(reply) &&
         std::memcmp(reply, kEmptyReply, sizeof(reply)) == 0 &&
         recv(socket, reply, sizeof(reply), 0) == sizeof(reply);
}

// `channel` holds the socket, the file of shared memory, and where in that file the action and
// each field of a step begin. The fields take their shapes from the inputs `like`.
void StepWorker(Call& call) {
  auto channel = call.Input<int64_t>(0);
  auto action = call.Input<char>(1);
  const int num_fields = call.NumInputs() - 2;
  call.Require(channel.size == 3 + num_fields);
  const int socket = channel.data[0], memory = channel.data[1];
  const int64_t* offsets = channel.data + 2;
  call.Require(pwrite(memory, action.data, action.bytes, offsets[0]) == action.bytes);
  const bool is_done = Exchange(socket);
  for (int i = 0; i < num_fields; ++i) {
    auto field = call.Output<char>(i, call.ShapeOf(2 + i));
    call.Require(!is_done || pread(memory, field.data, field.bytes, offsets[1 + i]) == field.bytes);
  }
  *call.Output<bool>(num_fields, {}).data = is_done;
}

[[maybe_unused]] const bool registered = [] {
  DefineOp("StepWorker", {"channel: int64", "action: Action", "like: Fields"},
           {"fields: Fields", "is_done: bool"}, {"Action: type", "Fields: list(type)"},
           /*is_stateful=*/true);
  RegisterKernel<StepWorker>("StepWorker");
  return true;
}();

}  // namespace
