// Where checkpoints and models are kept: on this host's disks, or on another's.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "base/file.h"

namespace flotilla {

// Any thread may use it. Its errors are those of `File`.
class Storage {
 public:
  class Source {
   public:
    virtual ~Source() = default;
    virtual uint64_t size() const = 0;
    // Fills `into`, or throws.
    virtual void read_at(uint64_t offset, std::span<std::byte> into) const = 0;
  };
  class Sink {
   public:
    virtual ~Sink() = default;
    virtual void append(std::span<const std::byte> bytes) = 0;
    // Once this returns, the file is on disk.
    virtual void finish() = 0;
  };

  virtual ~Storage() = default;
  virtual bool exists(const Path& path) const = 0;
  virtual std::unique_ptr<Source> open(const Path& path) const = 0;
  // It makes the folder too.
  virtual std::unique_ptr<Sink> create(const Path& path) const = 0;

  // As `read_file`.
  std::string read(const Path& path, size_t max_bytes) const;
};

const std::shared_ptr<const Storage>& local_storage();

}  // namespace flotilla
