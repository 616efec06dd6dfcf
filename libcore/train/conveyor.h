#pragma once

#include "backend/array.h"
#include "backend/communicator.h"

namespace flotilla::train {

// One end of one direction of a link between two stages. Micro-batches take its buffers in turn, so
// that one travels while the stage computes another.
class Conveyor {
 public:
  struct Options {
    size_t buffers = 2;
    size_t width = 0;  // Floats for each row.
    size_t most_rows = 0;
  };

  // With no link, as at the end of a pipeline, it does nothing.
  Conveyor(backend::Communicator* link, const backend::Device& device, const Options& options);

  // That of a micro-batch, by its number in the step.
  float* buffer(size_t number) const;
  // After the device's work so far. It waits only for the send before.
  void send(size_t number, size_t rows);
  void flush();
  // Returns once the values are there.
  void receive(size_t number, size_t rows);
  // The device's work so far is the last to read what was received.
  void release(size_t number);

 private:
  struct Buffer {
    backend::Array<float> values;
    backend::Mark ready;  // For the link.
  };

  Buffer& buffer_of(size_t number) { return buffers_[number % buffers_.size()]; }
  std::span<std::byte> await_device(size_t number, size_t rows);

  backend::Communicator* const link_;
  const backend::Device& device_;
  const size_t width_;
  std::unique_ptr<backend::Device> queue_;
  std::vector<Buffer> buffers_;
};

}  // namespace flotilla::train
