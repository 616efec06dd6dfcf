#include "client/client.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "client/host.h"
#include "client/stock.h"
#include "client/translate.h"
#include "config/yaml.h"
#include "roles/job/own_loop.h"

namespace flotilla::client {
namespace {

// It has no branch, and so is vectorised.
bool are_finite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7F800000;
  uint32_t carries = 0;
  for (const float each : values) carries |= (std::bit_cast<uint32_t>(each) & kExponent) + 0x800000;
  return carries >> 31 == 0;
}

void check_values(const Parameter& own, std::span<const uint64_t> ids, size_t floats) {
  if (const size_t needed = own.size() * (own.sparse ? ids.size() : 1); needed != floats)
    throw InputError("{} needs {}{}, and has {}", quote(own.name), counted(needed, "value"),
                     own.sparse ? " for " + counted(ids.size(), "id") : "", with_commas(floats));
}

// Adds a read's or a gradient's ids to the call.
void add(const Parameter& own, std::span<const uint64_t> ids, Call& call) {
  if (!own.sparse && !ids.empty())
    throw InputError("{} is dense, and takes no ids", quote(own.name));
  if (call.ids.size() + ids.size() > roles::kMostIdsInCall)
    throw InputError("a call takes at most {} ids; split it", with_commas(roles::kMostIdsInCall));
  call.ids.insert(call.ids.end(), ids.begin(), ids.end());
  call.items.resize(call.ids.size(), {.column = static_cast<uint32_t>(own.table)});
  call.wants_dense |= !own.sparse;
}

void copy_out(const Parameter& own, const Source& source, const Read& read) {
  const Call& call = *source.call;
  const size_t size = own.size();
  if (!own.sparse) std::copy_n(call.dense.data() + own.offset, size, read.values.data());
  for (size_t i = 0; i < read.ids.size(); ++i)
    std::copy_n(call.rows.data() + call.places[source.first_id + i], size, &read.values[i * size]);
}

}  // namespace

class Client::State {
 public:
  explicit State(const Options& options) : on_wait(options.on_wait), host(options) {}

  bool is_forked() const { return ::getpid() != pid_; }
  void check() const {
    if (is_forked())
      throw Error(
          "this client belongs to the process {}, and cannot be used after fork; use it only "
          "there, and start other processes with spawn",
          pid_);
    if (is_closed) throw Error("this client is closed");
  }

  Handle declare(const std::string& name, const char* kind, const std::vector<size_t>& shape,
                 const Rules& rules, std::span<const float> values) {
    check();
    const std::lock_guard lock(mutex_);
    if (is_sealed_)
      throw InputError(
          "{} is declared too late; declare all before the first pull, push or the like",
          quote(name));
    std::string text = fmt::format("{{name: {}, kind: {}, shape: [", double_quoted(name), kind);
    for (const size_t size : shape) text += fmt::format("{},", size);
    const std::string place = "the declaration of " + quote(name);
    config::Value entry = config::parse_yaml(text + "]}", place);
    for (const auto& [key, given] :
         {std::pair{"optimizer", rules.optimizer}, {"initializer", rules.initializer}}) {
      if (!given.empty())
        entry.set(key, config::parse_yaml(fmt::format("{}: {}", key, given), place)[key]);
    }
    const Parameter own =
        roles::Job(roles::declaring(config::Value::list({entry}))).layout.parameters[0];
    for (const config::Value& other : declarations_.entries.items) {
      if (other["name"].text == name)
        throw InputError("{} is declared twice; give each its own name", quote(name));
    }
    const size_t number = declarations_.entries.items.size();
    if (!values.empty()) {
      if (!rules.initializer.empty())
        throw InputError("{} has both values and an initializer; give one", quote(name));
      check_values(own, {}, values.size());
      if (!are_finite(values)) throw InputError("the values of {} are not all finite", quote(name));
      declarations_.first_values[number].assign(values.begin(), values.end());
    }
    declarations_.entries.items.push_back(std::move(entry));
    return Handle{number};
  }

  // Ends the declarations.
  const Layout& layout() {
    check();
    const std::lock_guard lock(mutex_);
    if (is_sealed_) return layout_;
    if (declarations_.entries.items.empty())
      throw InputError("nothing is declared; declare a table or a dense parameter first");
    layout_ = roles::Job(roles::declaring(declarations_.entries)).layout;
    host.desk().seal(std::move(declarations_));
    is_sealed_ = true;
    return layout_;
  }

  bool is_unused() {
    const std::lock_guard lock(mutex_);
    return !is_sealed_ && declarations_.entries.items.empty();
  }

  // One whose memory has been touched before, if there is one.
  Desk::Held make_call(Call::Kind kind) {
    const size_t dense_size = layout().dense_size;
    std::unique_lock lock(spares_->mutex);
    std::unique_ptr<Call> call =
        spares_->calls.empty() ? std::make_unique<Call>() : std::move(spares_->calls.back());
    if (!spares_->calls.empty()) spares_->calls.pop_back();
    lock.unlock();
    call->kind = kind;
    call->items.clear();
    call->ids.clear();
    call->dense.reset(dense_size);
    call->wants_dense = false;
    return {call.release(), [spares = spares_](Call* used) {
              const std::lock_guard own(spares->mutex);
              spares->calls.emplace_back(used);
            }};
  }

  const Parameter& parameter(Handle handle) const {
    if (static_cast<size_t>(handle) >= layout_.parameters.size())
      throw InputError("a handle is not of this client");
    return layout_.parameters[static_cast<size_t>(handle)];
  }

  void perform(const Desk::Held& call) const {
    host.desk().post(call, on_wait);
    host.desk().await(*call, on_wait);
  }

  void pull(const std::vector<Read>& reads, bool creates, bool prefetched) {
    const Desk::Held call = make_call(Call::Kind::kPull);
    call->creates = creates;
    std::vector<Source> sources(reads.size());
    bool asks = !prefetched;
    for (size_t i = 0; i < reads.size(); ++i) {
      const Parameter& own = parameter(reads[i].parameter);
      check_values(own, reads[i].ids, reads[i].values.size());
      if (prefetched) sources[i] = stock.take(reads[i], creates);
      if (sources[i].call && host.desk().is_recent(*sources[i].call)) continue;
      sources[i] = {call, call->ids.size()};
      add(own, reads[i].ids, *call);
      asks = true;
    }
    if (asks) perform(call);
    for (size_t i = 0; i < reads.size(); ++i) {
      host.desk().await(*sources[i].call, on_wait);
      copy_out(parameter(reads[i].parameter), sources[i], reads[i]);
    }
  }

  void meet(wire::Purpose purpose, const std::string& folder) {
    const Desk::Held call = make_call(Call::Kind::kMeet);
    call->meeting = {.purpose = purpose,
                     .folder = folder.empty() ? "" : std::filesystem::absolute(folder)};
    perform(call);
  }

  const Desk::OnWait on_wait;
  Host host;
  Stock stock;
  std::atomic<bool> is_closed = false;

 private:
  struct Spares {
    std::mutex mutex;
    std::vector<std::unique_ptr<Call>> calls;
  };

  const pid_t pid_ = ::getpid();
  const std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();
  std::mutex mutex_;  // Guards the rest, until it is sealed.
  Declarations declarations_;
  Layout layout_;
  bool is_sealed_ = false;
};

Client::Client(const Options& options)
    : state_(translated([&] { return std::make_unique<State>(options); })) {}

// A forked child has none of the threads, and their locks may be held for good.
Client::~Client() {
  if (state_->is_forked()) [[maybe_unused]]
    const State* left = state_.release();
}

size_t Client::rank() const {
  translated([&] { state_->check(); });
  return state_->host.desk().await_place(state_->on_wait).first;
}

size_t Client::workers() const {
  translated([&] { state_->check(); });
  return state_->host.desk().await_place(state_->on_wait).second;
}

Handle Client::table(const std::string& name, size_t width, const Rules& rules) {
  return translated([&] { return state_->declare(name, "sparse", {width}, rules, {}); });
}

Handle Client::dense(const std::string& name, const std::vector<size_t>& shape, const Rules& rules,
                     std::span<const float> values) {
  return translated([&] { return state_->declare(name, "dense", shape, rules, values); });
}

void Client::pull(const std::vector<Read>& reads, bool creates) {
  translated([&] { state_->pull(reads, creates, false); });
}

void Client::pull_prefetched(const std::vector<Read>& reads, bool creates) {
  translated([&] { state_->pull(reads, creates, true); });
}

void Client::prefetch(const std::vector<Want>& wants, bool creates) {
  translated([&] {
    const Desk::Held call = state_->make_call(Call::Kind::kPrefetch);
    call->creates = creates;
    for (const Want& each : wants) add(state_->parameter(each.parameter), each.ids, *call);
    state_->host.desk().post(call, state_->on_wait);
    state_->stock.replace(call, wants);
  });
}

void Client::push(const std::vector<Gradient>& gradients) {
  translated([&] {
    const Desk::Held call = state_->make_call(Call::Kind::kPush);
    size_t floats = 0;
    for (const Gradient& each : gradients) floats += each.ids.empty() ? 0 : each.values.size();
    call->rows.reset(floats);
    call->dense.reset_to_zeros(call->dense.size());
    float* next = call->rows.data();
    for (const Gradient& each : gradients) {
      const Parameter& own = state_->parameter(each.parameter);
      add(own, each.ids, *call);
      check_values(own, each.ids, each.values.size());
      if (!are_finite(each.values))
        throw InputError("the gradient of {} is not finite, so the step is not taken",
                         quote(own.name));
      if (own.sparse) {
        next = std::ranges::copy(each.values, next).out;
      } else {
        float* sum = call->dense.data() + own.offset;
        std::transform(each.values.begin(), each.values.end(), sum, sum, std::plus<>());
      }
    }
    state_->host.desk().post(call, state_->on_wait);
  });
}

uint64_t Client::step() {
  translated([&] { state_->layout(); });
  return state_->host.desk().await_step(state_->on_wait);
}

void Client::barrier() {
  translated([&] { state_->meet(wire::Purpose::Barrier, ""); });
}

void Client::save(const std::string& folder) {
  if (folder.empty() && state_->host.keeps_nothing())
    throw BadInput("this client has no output folder; give it one, or name a folder to save to");
  translated([&] { state_->meet(wire::Purpose::Save, folder); });
}

void Client::load(const std::string& folder) {
  if (folder.empty()) throw BadInput("name the folder to load");
  translated([&] { state_->meet(wire::Purpose::Load, folder); });
}

void Client::close() {
  if (state_->is_closed && !state_->is_forked()) return;
  translated([&] {
    state_->check();
    if (!state_->host.keeps_nothing() && !state_->is_unused())
      state_->perform(state_->make_call(Call::Kind::kEnd));
  });
  abandon();
}

void Client::abandon() {
  if (state_->is_forked()) return;
  state_->is_closed = true;
  state_->host.stop();
}

std::optional<std::string> variable(const std::string& name) {
  return cluster::Variables().get(name);
}

}  // namespace flotilla::client
