#include "cluster/control.h"

namespace flotilla::cluster {

net::Outgoing encode(Message message) {
  return {net::packed(wire::ControlT{.body = std::move(message)})};
}

Message decode(std::span<const std::byte> header) {
  wire::ControlT control;
  net::verified<wire::Control>(header).UnPackTo(&control);
  if (control.body.value == nullptr) throw net::BadMessage("a message is of no known kind");
  return std::move(control.body);
}

}  // namespace flotilla::cluster
