#include "base/bulk_writer.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace flotilla {

BulkWriter::BulkWriter(const Path& path) : file_(File::create(path)) {}

void BulkWriter::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    if (!filling_) filling_ = std::make_unique_for_overwrite<Piece>();
    const size_t count = std::min(bytes.size(), kPieceBytes - filled_);
    std::copy_n(bytes.data(), count, filling_->bytes.data() + filled_);
    bytes = bytes.subspan(count);
    filled_ += count;
    if (filled_ < kPieceBytes) return;
    wait();
    std::swap(filling_, leaving_);
    filled_ = 0;
    writing_ = std::async(std::launch::async, [this] { write_piece(*leaving_); });
  }
}

// Some file systems accept direct writing, and then refuse the writes.
void BulkWriter::write_piece(const Piece& piece) {
  if (written_ == 0) is_direct_ = file_.set_direct(true);
  try {
    file_.write(piece.bytes);
  } catch (const Error&) {
    if (!std::exchange(is_direct_, false)) throw;
    file_.set_direct(false);
    file_.seek(written_);
    file_.write(piece.bytes);
  }
  if (!is_direct_) file_.start_sync();
  written_ += kPieceBytes;
}

void BulkWriter::wait() {
  if (writing_.valid()) writing_.get();
}

void BulkWriter::finish() {
  wait();
  file_.set_direct(false);
  if (filled_ > 0) file_.write(std::span(filling_->bytes).first(filled_));
  file_.sync();
}

}  // namespace flotilla
