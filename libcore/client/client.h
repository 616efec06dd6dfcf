// Flotilla's parameters, for a program that owns its training loop.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "errors.h"

namespace flotilla::client {

struct Options {
  // Whether to join the cluster that the MS_* variables describe. Otherwise, or if they describe
  // none, the parameters live in this process.
  bool heeds_variables = true;
  // As a daemon's JOB..., --set and --output. In a cluster the job is the scheduler's. In one
  // process with no output folder, nothing is kept but what `save` writes.
  std::vector<std::string> job_files;
  std::vector<std::string> settings;
  std::string output;
  // Every wait calls it twenty times a second, and ends with whatever it throws.
  std::function<void()> on_wait;
};

// The keys of a job's `optimizer` and `initializer`, as YAML or JSON. Empty: the job's own.
struct Rules {
  std::string optimizer;
  std::string initializer;
};

// A table or a dense parameter.
enum class Handle : size_t {};

// A table has a row of values for each id, and ids may repeat. A dense parameter takes no ids.
struct Read {
  Handle parameter;
  std::span<const uint64_t> ids;
  std::span<float> values;
};

// A read that is yet to come.
struct Want {
  Handle parameter;
  std::span<const uint64_t> ids;
};

struct Gradient {
  Handle parameter;
  std::span<const uint64_t> ids;
  std::span<const float> values;
};

// One worker of a job. Any thread may call it, and calls take effect in their order. No wait is
// longer than the job's time-outs. After `fork` every call in the child throws.
class Client {
 public:
  // It joins in the background.
  explicit Client(const Options& options = {});
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  // Without `close` it leaves as a worker that has died.
  ~Client();

  size_t rank() const;
  size_t workers() const;

  // All workers declare the same, in the same order, before any of the calls below.
  Handle table(const std::string& name, size_t width, const Rules& rules = {});
  // If there are `values`, a new job starts from those of rank 0.
  Handle dense(const std::string& name, const std::vector<size_t>& shape, const Rules& rules = {},
               std::span<const float> values = {});

  // It sees all that this worker has pushed. Unless it `creates` their rows, unknown ids are zeros.
  void pull(const std::vector<Read>& reads, bool creates = true);
  // Starts a pull, and waits only for the prefetch before, which it replaces.
  void prefetch(const std::vector<Want>& wants, bool creates = true);
  // A pull in which a read that the last prefetch asked for gets what that found, once. Those
  // values lack at most one push of this worker's, and are never from before a barrier or a load.
  void pull_prefetched(const std::vector<Read>& reads, bool creates = true);
  // One step. It copies the gradients, and waits only for the step before. A synchronous job
  // applies the mean over the workers. A dense parameter that is left out has a gradient of zeros.
  void push(const std::vector<Gradient>& gradients);
  // How many steps this worker has pushed, in this run and those that it resumes.
  uint64_t step();

  // All workers call these three together. Folders are on the scheduler's host.
  void barrier();
  // Takes a checkpoint, and if there is a folder puts a copy there.
  void save(const std::string& folder = "");
  // Replaces all weights and optimizer state. The step becomes the saved one, unless that would
  // not be ahead: then it goes up by one.
  void load(const std::string& folder);

  // This worker has no more steps. It returns once all have ended and the model is saved.
  void close();
  // Leaves at once. The job can be resumed.
  void abandon();

 private:
  class State;
  std::unique_ptr<State> state_;
};

// One of the MS_* variables, as the daemons read it: under any of its names, without its quotes.
std::optional<std::string> variable(const std::string& name);

}  // namespace flotilla::client
