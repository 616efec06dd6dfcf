#include "collective/mesh_communicator.h"

#include <algorithm>
#include <utility>

#include "table/sum_order.h"
#include "tensor/layout.h"

namespace flotilla::collective {
namespace {

using backend::Device;
using backend::Term;
using wire::Operation;

// A tensor is not cut finer than this, since each chunk costs two messages a rank.
constexpr size_t kLeastChunkFloats = 4096;

void add_up(const Device& device, std::span<Term> terms, size_t count) {
  table::sum_in_tree_order(terms, [&](const Term& into, const Term& from) {
    device.add({from.values, 1, count}, {into.values, 1, count});
  });
}

// Each call but `send` has done its work when it returns.
class MeshCommunicator final : public backend::Communicator {
 public:
  MeshCommunicator(Mesh& mesh, MeshPlace place)
      : mesh_(mesh),
        place_(std::move(place)),
        loans_(mesh.loans(place_.number)),
        rank_(static_cast<size_t>(std::ranges::find(place_.members, place_.own) -
                                  place_.members.begin())) {}

  size_t rank() const override { return rank_; }
  size_t size() const override { return place_.members.size(); }

  // A ring would add in an order that depends on the ranks. Here each chunk has an owner, which
  // gets that chunk of every term, adds them in tree order and hands the total out. With one term a
  // rank, that moves as many bytes as a ring does. Owners take turns at small tensors.
  void allreduce(const Device& queue, std::span<const Term> terms, size_t count) override {
    own_.assign(terms.begin(), terms.end());
    merge_subtrees(queue, own_, count);
    const size_t owners = std::clamp<size_t>(count / kLeastChunkFloats, 1, size());
    const size_t first_owner = std::exchange(turn_, (turn_ + owners) % size());
    const auto chunk_of = [&](size_t rank) {
      const size_t index = std::min(owners, (rank + size() - first_owner) % size());
      const size_t offset = count * index / owners;
      return Run{offset, std::min(count, count * (index + 1) / owners) - offset};
    };
    const auto total_of = [&](Run chunk) {
      return std::as_writable_bytes(std::span(own_[0].values + chunk.offset, chunk.size));
    };

    open(Operation::Scatter, count * sizeof(float));
    for_others([&](size_t rank) {
      if (chunk_of(rank).size > 0) post_terms(rank, chunk_of(rank));
    });
    const Run mine = chunk_of(rank_);
    if (mine.size > 0) {
      collect_terms(mine);
      add_up(queue, all_, mine.size);
      if (rank_ != 0) queue.transfer(total_of(mine).data(), all_[0].values, total_of(mine).size());
    }
    open(Operation::Total, count * sizeof(float));
    if (mine.size > 0) for_others([&](size_t rank) { post(rank, total_of(mine)); });
    for_others([&](size_t rank) {
      if (chunk_of(rank).size > 0) take_into(rank, total_of(chunk_of(rank)));
    });
    flush();
  }

  std::span<const Term> reduce(const Device& queue, std::span<const Term> terms,
                               size_t count) override {
    own_.assign(terms.begin(), terms.end());
    merge_subtrees(queue, own_, count);
    open(Operation::Reduce, count * sizeof(float));
    if (rank_ != 0) {
      post_terms(0, {0, count});
      flush();
      return {};
    }
    collect_terms({0, count});
    merge_subtrees(queue, all_, count);
    return all_;
  }

  // Along a binomial tree, so that no rank sends more than log2(size) copies.
  void broadcast(const Device& /*queue*/, std::span<std::byte> bytes, size_t root) override {
    open(Operation::Broadcast, bytes.size());
    const size_t place = (rank_ + size() - root) % size();
    const size_t above = std::bit_floor(place);
    if (place > 0) take_into((place - above + root) % size(), bytes);
    for (size_t step = std::max<size_t>(1, 2 * above); place + step < size(); step *= 2) {
      post((place + step + root) % size(), bytes);
    }
    flush();
  }

  void allgather(const Device& /*queue*/, std::span<std::byte> parts) override {
    open(Operation::Gather, parts.size());
    const size_t each = parts.size() / size();
    for_others([&](size_t rank) { post(rank, parts.subspan(rank_ * each, each)); });
    for_others([&](size_t rank) { take_into(rank, parts.subspan(rank * each, each)); });
    flush();
  }

  void send(const Device& /*queue*/, std::span<const std::byte> bytes, size_t to) override {
    open(Operation::Send, bytes.size());
    post(to, bytes);
  }

  void receive(const Device& /*queue*/, std::span<std::byte> bytes, size_t from) override {
    open(Operation::Send, bytes.size());
    take_into(from, bytes);
  }

  void confirm(const Device& /*queue*/) override { flush(); }
  uint64_t bytes_sent() const override { return bytes_sent_; }

 private:
  // Each rank starts with its neighbour, so that they do not all send to one at once.
  template <class Visit>
  void for_others(const Visit& visit) const {
    for (size_t step = 1; step < size(); ++step) visit((rank_ + step) % size());
  }

  // Adds up the terms that make whole subtrees.
  void merge_subtrees(const Device& queue, std::vector<Term>& terms, size_t count) const {
    const size_t end = terms.back().lane + terms.back().lanes;
    size_t kept = 0;
    for (size_t first = 0, next = 0; first < terms.size(); first = next) {
      const Term whole{terms[first].lane, table::subtree_size(terms[first].lane, end, place_.lanes),
                       terms[first].values};
      while (next < terms.size() && terms[next].lane < whole.lane + whole.lanes) ++next;
      add_up(queue, std::span(terms).subspan(first, next - first), count);
      terms[kept++] = whole;
    }
    terms.resize(kept);
  }

  void open(Operation operation, size_t bytes) {
    header_.operation = operation;
    header_.communicator = static_cast<uint32_t>(place_.number);
    header_.bytes = bytes;
    header_.terms.clear();
  }

  void post_parts(size_t to, std::span<const net::Bytes> payload) {
    for (const auto part : payload) bytes_sent_ += part.size();
    last_to_ = to;
    mesh_.post(place_.members[to], header_, payload, loans_);
  }

  void post(size_t to, net::Bytes payload) { post_parts(to, {&payload, 1}); }

  void flush() { mesh_.flush(loans_, place_.members[last_to_]); }

  void post_terms(size_t to, Run chunk) {
    parts_.clear();
    header_.terms.clear();
    for (const Term& term : own_) {
      header_.terms.push_back(static_cast<uint32_t>(term.lane));
      header_.terms.push_back(static_cast<uint32_t>(term.lanes));
      parts_.push_back(std::as_bytes(std::span(term.values + chunk.offset, chunk.size)));
    }
    post_parts(to, parts_);
  }

  // Sets `all_` to one chunk of every rank's terms.
  void collect_terms(Run chunk) {
    all_.clear();
    held_.clear();
    for (size_t rank = 0; rank < size(); ++rank) {
      if (rank == rank_) {
        for (const Term& term : own_)
          all_.push_back({term.lane, term.lanes, term.values + chunk.offset});
        continue;
      }
      const Mesh::Parcel& parcel = held_.emplace_back(mesh_.take(place_.members[rank], header_));
      if (parcel.header().terms() == nullptr) throw Error("a rank sent a parcel of no terms");
      const auto& words = *parcel.header().terms();
      check_size(parcel, words.size() / 2 * chunk.size * sizeof(float));
      auto* values = reinterpret_cast<float*>(parcel.payload->data());
      for (uint32_t i = 0; i < words.size() / 2; ++i) {
        all_.push_back({words[2 * i], words[2 * i + 1], values + i * chunk.size});
      }
    }
    const auto leaves_gap = [](const Term& a, const Term& b) {
      return a.lanes == 0 || a.lane + a.lanes != b.lane;
    };
    if (std::ranges::adjacent_find(all_, leaves_gap) != all_.end()) {
      throw Error("the ranks of an allreduce do not hold each lane once");
    }
  }

  void take_into(size_t from, std::span<std::byte> bytes) {
    const Mesh::Parcel parcel = mesh_.take(place_.members[from], header_);
    check_size(parcel, bytes.size());
    std::ranges::copy(parcel.payload->span(), bytes.begin());
  }

  static void check_size(const Mesh::Parcel& parcel, size_t bytes) {
    if (parcel.payload->size() != bytes) throw Error("a rank sent a parcel of the wrong size");
  }

  Mesh& mesh_;
  const MeshPlace place_;
  Loans& loans_;
  const size_t rank_;
  size_t turn_ = 0;
  size_t last_to_ = 0;
  uint64_t bytes_sent_ = 0;
  wire::ParcelT header_;
  std::vector<net::Bytes> parts_;
  std::vector<Term> own_;
  std::vector<Term> all_;
  std::vector<Mesh::Parcel> held_;  // What `all_` points into.
};

}  // namespace

std::unique_ptr<backend::Communicator> make_mesh_communicator(Mesh& mesh, MeshPlace place) {
  return std::make_unique<MeshCommunicator>(mesh, std::move(place));
}

}  // namespace flotilla::collective
