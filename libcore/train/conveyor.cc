#include "train/conveyor.h"

namespace flotilla::train {

Conveyor::Conveyor(backend::Communicator* link, const backend::Device& device,
                   const Options& options)
    : link_(options.width > 0 ? link : nullptr), device_(device), width_(options.width) {
  if (link_ == nullptr) return;
  queue_ = device.make_queue();
  buffers_.resize(options.buffers);
  for (Buffer& each : buffers_)
    each.values.reserve(device, width_ * options.most_rows, "what crosses between two stages");
}

float* Conveyor::buffer(size_t number) const {
  return link_ != nullptr ? buffers_[number % buffers_.size()].values.data() : nullptr;
}

std::span<std::byte> Conveyor::await_device(size_t number, size_t rows) {
  queue_->follow(buffer_of(number).ready);
  return std::as_writable_bytes(std::span(buffer(number), rows * width_));
}

void Conveyor::send(size_t number, size_t rows) {
  flush();
  if (link_ == nullptr || rows == 0) return;
  release(number);
  link_->send(*queue_, await_device(number, rows), 1 - link_->rank());
}

void Conveyor::flush() {
  if (link_ != nullptr) link_->confirm(*queue_);
}

void Conveyor::receive(size_t number, size_t rows) {
  if (link_ == nullptr || rows == 0) return;
  link_->receive(*queue_, await_device(number, rows), 1 - link_->rank());
  flush();
}

void Conveyor::release(size_t number) {
  if (link_ != nullptr) device_.set(buffer_of(number).ready);
}

}  // namespace flotilla::train
