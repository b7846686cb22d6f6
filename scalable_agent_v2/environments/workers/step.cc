// Steps an actor's environments from inside a graph, with no Python and so without the GIL.
//
// It handles only a step that succeeds quickly. Whatever else happens, it leaves every worker's
// reply unread, and `Team.finish_step` then waits for them, explains an error or stops the run.

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "../../backend/kernel.h"

namespace {

constexpr int kPatienceMilliseconds = 10;  // Beside a longer step, Python costs little.

// Messages of Python's multiprocessing.connection: a big-endian length, and then the bytes.
constexpr char kQuietStep[] = {0, 0, 0, 1, '+'};  // process.QUIET_STEP
constexpr char kEmptyReply[] = {0, 0, 0, 0};

// A row of `channels`. The worker has the `rows` environments that follow the last worker's.
struct Channel {
  int64_t rows, socket, memory;
  const int64_t* offsets;  // Where in the file of shared memory the action and each field begin.
};

bool HasReplied(const Channel& channel) {
  pollfd waiting{static_cast<int>(channel.socket), POLLIN, 0};
  char reply[sizeof(kEmptyReply)];
  return poll(&waiting, 1, kPatienceMilliseconds) == 1 &&
         recv(channel.socket, reply, sizeof(reply), MSG_PEEK | MSG_DONTWAIT) == sizeof(reply) &&
         std::memcmp(reply, kEmptyReply, sizeof(reply)) == 0;
}

// The fields of a step take their shapes from the inputs `like`.
void StepWorkers(Call& call) {
  auto table = call.Input<int64_t>(0);
  auto action = call.Input<char>(1);
  const int num_fields = call.NumInputs() - 2, width = 4 + num_fields;
  call.Require(table.shape.size() == 2 && table.shape[1] == width);
  std::vector<Channel> channels;
  int64_t rows = 0;
  for (const int64_t* row = table.data; row < table.data + table.size; row += width) {
    channels.push_back({row[0], row[1], row[2], row + 3});
    rows += row[0];
  }
  call.Require(rows > 0);

  const char* source = action.data;
  for (const Channel& each : channels) {
    const int64_t bytes = action.bytes / rows * each.rows;
    call.Require(pwrite(each.memory, source, bytes, each.offsets[0]) == bytes);
    source += bytes;
    send(each.socket, kQuietStep, sizeof(kQuietStep), MSG_NOSIGNAL);  // If it fails, none replies.
  }
  const bool is_done = std::all_of(channels.begin(), channels.end(), HasReplied);
  for (const Channel& each : channels) {
    char reply[sizeof(kEmptyReply)];
    call.Require(!is_done || recv(each.socket, reply, sizeof(reply), 0) == sizeof(reply));
  }

  for (int i = 0; i < num_fields; ++i) {
    auto field = call.Output<char>(i, call.ShapeOf(2 + i));
    char* target = field.data;
    for (const Channel& each : channels) {
      const int64_t bytes = field.bytes / rows * each.rows;
      call.Require(!is_done || pread(each.memory, target, bytes, each.offsets[1 + i]) == bytes);
      target += bytes;
    }
  }
  *call.Output<bool>(num_fields, {}).data = is_done;
}

[[maybe_unused]] const bool registered = [] {
  DefineOp("StepWorkers", {"channels: int64", "action: Action", "like: Fields"},
           {"fields: Fields", "is_done: bool"}, {"Action: type", "Fields: list(type)"},
           /*is_stateful=*/true);
  RegisterKernel<StepWorkers>("StepWorkers");
  return true;
}();

}  // namespace
