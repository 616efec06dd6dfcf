// What the CUDA plug-in provides. The programs load it at run time, so they start on any host.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/communicator.h"
#include "tensor/layout.h"

namespace flotilla {
class Pulse;
}  // namespace flotilla

namespace flotilla::backend {

// Growing tables in a GPU's memory, with their optimizers' state. A row never moves.
class GpuTables {
 public:
  struct Found {
    float* row;
    size_t table;
  };
  // Each array has an entry for each example and sparse column, and all but `present` for each
  // item.
  struct Batch {
    size_t count(size_t columns) const { return examples * columns + cells.item_count; }

    size_t examples = 0;
    const uint64_t* ids = nullptr;
    const uint8_t* present = nullptr;
    uint32_t* places = nullptr;
    Cells cells;  // With those places.
    Found* found = nullptr;
  };
  using Visit = std::function<void(std::span<const uint64_t> ids, std::span<const float> weights)>;

  virtual ~GpuTables() = default;

  // Waits for `queue`, which is the one that finds, and grows the tables to take a batch. Its items
  // are on the host.
  virtual void make_room(const Device& queue, size_t examples, std::span<const Item> items) = 0;
  // Sets the batch's cells and `found`. It reads no weight, so it may run ahead of earlier updates.
  virtual void find(const Device& queue, const Batch& batch, bool creates_rows) const = 0;
  // `rows` and `d_rows` have room for the widest row, for each cell and for the row of zeros.
  virtual void read(const Device& queue, const Batch& batch, float* rows) const = 0;
  // Sets a number for each cell. They add up to the tables' part of the global norm's square.
  virtual void measure(const Device& queue, const Batch& batch, const float* d_rows,
                       const optim::Update* updates, float* squares) const = 0;
  // `updates` has an entry for each parameter. Nothing is written unless `veto` is zero.
  virtual void update(const Device& queue, const Batch& batch, const float* d_rows,
                      const optim::Update* updates, const uint32_t* veto) const = 0;

  // As of the last `make_room`.
  virtual size_t row_count() const = 0;
  // A row is its weights, and then each parameter's state.
  virtual size_t row_floats(size_t table) const = 0;
  // Both wait for `queue`, and move the first so many floats of rows to or from the host.
  virtual void put(const Device& queue, size_t table, std::span<const uint64_t> ids,
                   std::span<const float> rows) = 0;
  virtual void get_all(const Device& queue, size_t table, size_t floats, const Visit& visit) = 0;
};

struct NcclOptions {
  size_t rank = 0;
  std::vector<std::string> ids;  // For each communicator's number.
  double patience_seconds = 30;  // From an error in NCCL until it is reported.
  double connect_seconds = 300;
};

class CudaPlugin {
 public:
  struct Card {
    std::string name;
    std::string bus_id;
    uint64_t memory_bytes = 0;
  };

  virtual ~CudaPlugin() = default;
  // There is at least one. With no driver or no GPU it throws an InputError that says which.
  virtual std::vector<Card> cards() const = 0;
  virtual std::unique_ptr<Device> open(size_t card, bool tf32) const = 0;

  // `device` comes from `open`. `state_sizes` has the floats of each parameter's state in a row.
  virtual std::unique_ptr<GpuTables> make_tables(const Device& device, const Layout& layout,
                                                 const std::vector<size_t>& state_sizes,
                                                 uint64_t seed) const = 0;

  // The process that makes an id must last until its communicator has been joined.
  virtual std::string make_nccl_id() const = 0;
  virtual std::unique_ptr<Fabric> make_nccl(const Device& device, const NcclOptions& options,
                                            Pulse& pulse) const = 0;
};

// The plug-in is lib/libflotilla_cuda.so beside the programs' folder, or what FLOTILLA_CUDA_PLUGIN
// names. Throws an InputError that says what is missing: the driver, or the plug-in.
const CudaPlugin& load_cuda_plugin();

// Sets the variables that NCCL reads, before its first use. Those that the user has set stay. An
// empty `interface` leaves the choice to NCCL.
void set_nccl_defaults(const std::string& interface, bool is_loopback, bool shares_gpus);

}  // namespace flotilla::backend

// The plug-in's one symbol. It returns null to a program of another version.
extern "C" const flotilla::backend::CudaPlugin* flotilla_cuda_plugin(const char* version);
