#pragma once

#include <vector>

#include "backend/array.h"
#include "base/team.h"
#include "graph/schedule.h"

namespace flotilla::graph {

// Is told as soon as each step has been given to the device.
class Watcher {
 public:
  virtual ~Watcher() = default;
  virtual void after(const Step& step, const Frame& frame) = 0;
};

// Some neighbouring examples of a batch.
struct Piece {
  size_t first = 0;
  size_t count = 0;
  // To what an earlier piece has left in `Feed::loss` and `Feed::d_weights`.
  bool adds_loss = false;
  bool adds_gradient = false;
  float gain = 1;  // It multiplies the gradient.
};

// Runs a schedule on one piece at a time. It holds the activations, so each thread needs its own.
class Executor {
 public:
  // Both must outlive it. Each berth holds a piece from its forward pass to its backward one.
  Executor(const Schedule& schedule, const backend::Device& device, size_t berths = 1);
  // Later calls are for this berth.
  void use(size_t berth) { own_ = &berths_[berth]; }

  // After this, no piece of up to `examples` rows makes the activations move.
  void reserve(size_t examples);
  // Until this is called, the activations lie as the largest piece so far has needed.
  void drop_scope();

  // Sets `feed.loss` unless it is null. In training it also writes the gradient to
  // `feed.d_weights`, and adds to `feed.d_rows`.
  void run(const Feed& feed);
  // The same in parts, each of whole waves. `begin` must not be recorded.
  void begin(const Feed& feed, const Piece& piece);
  void run(size_t first_step, size_t end_step);
  // What a step has left to be summed over the lanes.
  float* meeting(const Step& step) const { return notes(step.node) + step.meeting.offset; }

  // With one, no two ops run side by side.
  void set_watcher(Watcher* watcher) { watcher_ = watcher; }
  // These are of the last piece. The node is the schedule's output, or a watched one.
  const Feed& feed() const { return own_->feed; }
  ConstMatrix output(size_t node) const { return view(schedule_.value_of(node), node); }
  ConstMatrix output() const { return output(schedule_.output_node()); }
  // The floats that the activations now span.
  size_t floats() const { return schedule_.floats(own_->rows); }
  size_t reserved_floats() const;

 private:
  // What one op at a time needs.
  struct Hand {
    std::unique_ptr<backend::Device> own_queue;
    const backend::Device* queue = nullptr;
    backend::Mark done;
    std::vector<ConstMatrix> inputs;
    std::vector<Gradient*> d_inputs;
    std::vector<const float*> weights;
    std::vector<float*> d_weights;
    backend::Array<float> spare;  // For gradients that are added to others.
  };

  struct Berth {
    backend::Array<float> memory;
    size_t most_examples = 0;
    size_t rows = 0;  // For which the memory is laid out.
    Feed feed;
    Piece piece;
    std::vector<Gradient> gradients;  // For each node.
  };

  Matrix view(size_t slot, size_t node) const;
  float* notes(size_t node) const {
    return own_->memory.data() + schedule_.notes_start(node, own_->rows);
  }
  void run_wave(std::span<const Step> steps);
  Frame frame_of(const Step& step, Hand& hand);
  void perform(const Step& step, Hand& hand);
  void compute_loss(const Step& step, const backend::Device& queue);
  void hand_over_gradients(const Step& step, const Frame& frame);

  const Schedule& schedule_;
  const Layout& layout_;
  const backend::Device& device_;
  std::vector<Hand> hands_;
  Team team_;
  backend::Mark started_;
  size_t most_spared_ = 0;
  std::vector<Berth> berths_;
  Berth* own_ = berths_.data();
  Watcher* watcher_ = nullptr;
};

// Takes the loss's factor out of some gradients, and notes whether they have overflowed.
void unscale(const backend::Device& queue, const Feed& feed, std::span<float> gradients);

}  // namespace flotilla::graph
