// An allreduce of 1 MiB between two processes, as the peers' scripts time it.
#include "collective/mesh.h"
#include "partner.h"
#include "parts.h"
#include "timing.h"

namespace flotilla::bench {
namespace {

constexpr size_t kBytes = 1 << 20;

double be_rank(size_t rank, Partner::Line line) {
  Pulse pulse;
  std::vector<cluster::Peer> peers(2, {"rank", {"127.0.0.1"}});
  collective::Mesh mesh({.formation_id = "job", .max_payload_bytes = kBytes}, pulse,
                        [&](net::Network& network, net::Receiver& receiver) {
                          line.tell(network.listen({"127.0.0.1"}, receiver).port);
                        });
  peers[1 - rank].address.port = line.hear();
  mesh.set_ranks(peers, rank, 2);
  const auto communicator = mesh.join(0, {0, 1});
  Buffer<float> values(kBytes / sizeof(float));
  const backend::Term term{rank, 1, values.data()};
  const auto allreduce = [&](size_t /*turn*/) {
    communicator->allreduce(backend::cpu_device(), {&term, 1}, values.size());
  };
  std::ranges::fill(values.span(), 1.0F);
  allreduce(0);
  invariant(std::ranges::all_of(values.span(), [](float sum) { return sum == 2; }));
  values.reset_to_zeros(values.size());
  const double seconds = median_seconds(2000, allreduce);
  line.tell(0);  // Neither leaves while the other is at work.
  line.hear();
  return seconds;
}

}  // namespace

Figures allreduce() {
  const Partner partner([](Partner::Line line) { be_rank(1, line); });
  return {{"seconds", be_rank(0, partner.line())}};
}

}  // namespace flotilla::bench
