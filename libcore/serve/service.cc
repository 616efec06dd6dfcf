#include "serve/service.h"

#include "base/host.h"
#include "base/text.h"

namespace flotilla::serve {
namespace {

constexpr double kIdleSeconds = 0.1;
constexpr double kMostWaitSeconds = 2;
constexpr size_t kMostRequestRows = 1 << 16;
constexpr size_t kEnoughRows = Batcher::kBatchRows / 2;
constexpr const char* kOverloaded = "the server is overloaded; try again later";

// Takes the first part off a path.
std::string next_part(std::string_view& path) {
  const std::string_view part = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), part.size() + 1));
  return std::string(part);
}

net::HttpReply not_served(const std::string& version, const Model& model) {
  return net::error_reply(404, fmt::format("the version {} is not served, but {}", quote(version),
                                           quote(model.manifest().version())));
}

}  // namespace

Service::Service(const Shelf& shelf, Options options)
    : shelf_(shelf), options_(std::move(options)), queue_(options_.max_queue) {
  while (threads_.size() < options_.threads) threads_.emplace_back([this] { work(); });
}

void Service::stop() {
  is_stopping_ = true;
  queue_.close();
  for (std::thread& each : std::exchange(threads_, {})) each.join();
}

void Service::handle(net::HttpRequest request, const net::Respond& respond) {
  constexpr std::string_view kModels = "/v2/models/";
  const std::string path = request.path;
  if (path == "/" || path == "/v2" || path == "/v2/") return respond(server_reply());
  if (path == "/v2/health/live") return respond(net::json_reply(R"({"live":true})"));
  if (path == "/v2/health/ready")
    return respond(is_stopping_ ? net::error_reply(503, "the server is stopping")
                                : net::json_reply(R"({"ready":true})"));
  if (!path.starts_with(kModels))
    return respond(net::error_reply(
        404, "this server has /v2/models/NAME, /v2/models/NAME/infer, /healthz and /metrics"));

  std::string_view rest = std::string_view(path).substr(kModels.size());
  Order order{std::move(request), respond, next_part(rest), "", monotonic_seconds()};
  if (rest.starts_with("versions/")) {
    next_part(rest);
    order.version = next_part(rest);
  }
  if (!options_.name.empty() && order.name != options_.name)
    return respond(net::error_reply(
        404, fmt::format("there is no model {}, but {}", quote(order.name), quote(options_.name))));
  if (rest != "infer") return respond(describe(order, std::string(rest)));
  if (!order.request.is_post) {
    net::HttpReply reply = net::error_reply(405, "send the inputs with POST");
    reply.fields = "Allow: POST\r\n";
    return respond(reply);
  }
  if (queue_.offer(order)) return;
  answer(order, net::error_reply(503, is_stopping_ ? "the server is stopping" : kOverloaded));
}

void Service::refuse_overdue() {
  const double earliest = monotonic_seconds() - kMostWaitSeconds;
  const auto is_overdue = [&](const Order& order) { return order.arrived_at < earliest; };
  while (const std::optional<Order> order = queue_.pop_if(is_overdue))
    answer(*order, net::error_reply(503, kOverloaded));
}

net::HttpReply Service::describe(const Order& order, const std::string& rest) const {
  const auto stock = shelf_.stock();
  if (!order.version.empty() && order.version != stock->model->manifest().version())
    return not_served(order.version, *stock->model);
  if (rest.empty()) return model_reply(order.name, stock->description);
  if (rest == "ready") return model_reply(order.name, R"("ready":true)");
  return net::error_reply(404, "a model has only /infer and /ready");
}

void Service::answer(const Order& order, net::HttpReply reply) {
  {
    const std::lock_guard lock(mutex_);
    ++answers_[reply.status];
    seconds_ += monotonic_seconds() - order.arrived_at;
  }
  order.respond(std::move(reply));
}

// False if it has been answered instead.
bool Service::admit(Order& order, RequestReader& reader, Batcher& batcher,
                    std::vector<Order>& batch) {
  if (monotonic_seconds() - order.arrived_at > kMostWaitSeconds) {
    answer(order, net::error_reply(503, kOverloaded));
  } else if (!order.version.empty() && order.version != batcher.model().manifest().version()) {
    answer(order, not_served(order.version, batcher.model()));
  } else {
    try {
      const std::span<const Column> columns = reader.read(order.request, batcher, order.wishes);
      const auto is_long = [](const Column& each) {
        return each.cells.size() > Batcher::kBatchRows;
      };
      if (std::ranges::any_of(columns, is_long))
        settle(batcher, batch);  // Or they would wait for it.
      order.scores = batcher.add(columns, kMostRequestRows);
      return true;
    } catch (const InputError& error) {
      answer(order, net::error_reply(400, error.what()));
    }
  }
  return false;
}

void Service::settle(Batcher& batcher, std::vector<Order>& batch) {
  const std::span<const float> all = batcher.finish();
  batches_ += batcher.take_batches();
  for (const Order& each : batch) {
    rows_ += each.scores.size / batcher.scores_per_row();
    answer(each, scores_reply(each.name, batcher, each.wishes,
                              all.subspan(each.scores.offset, each.scores.size)));
  }
  batch.clear();
}

void Service::work() {
  name_thread("score");
  RequestReader reader;
  std::unique_ptr<Batcher> batcher;
  std::vector<Order> batch;
  std::optional<Order> order;
  while (true) {
    const bool is_last_look = is_stopping_;
    if (!order) order = queue_.pop_within(kIdleSeconds);
    if (!order && is_last_look) return;
    try {
      if (const auto model = shelf_.stock()->model; !batcher || &batcher->model() != model.get())
        batcher = std::make_unique<Batcher>(model);
      for (size_t scores = 0; order;) {
        // A stream of bad requests must not hold up those that have been let in.
        const bool is_in = admit(*order, reader, *batcher, batch);
        if (is_in) scores += batch.emplace_back(std::move(*order)).scores.size;
        const bool has_enough =
            !is_in || std::max(scores / batcher->scores_per_row(), batch.size()) >= kEnoughRows;
        order = has_enough ? std::nullopt : queue_.pop_within(0);
        // It may name a version that has come since this batch began, so it begins the next.
        if (order && !order->version.empty() && shelf_.stock()->model.get() != &batcher->model())
          break;
      }
      settle(*batcher, batch);
    } catch (const std::exception& error) {
      if (order) batch.push_back(*std::exchange(order, std::nullopt));
      for (const Order& each : batch) answer(each, net::error_reply(500, error.what()));
      batch.clear();
      batcher.reset();
    }
  }
}

void Service::add_metrics(watch::MetricsText& metrics) const {
  const auto stock = shelf_.stock();
  const checkpoint::ModelManifest& model = stock->model->manifest();
  metrics.add("flotilla_serve_model_info", "The model that is served.", 1,
              {{"version", model.version()}, {"digest", model.digest}});
  metrics.add("flotilla_serve_loads_total", "Versions taken up.", stock->loads);
  metrics.add("flotilla_serve_refusals_total", "Versions refused.", stock->refusals);
  metrics.add("flotilla_serve_behind", "Whether a newer version stands refused.", stock->is_behind);
  metrics.add("flotilla_serve_rows_total", "Rows scored.", rows_.load());
  metrics.add("flotilla_serve_batches_total", "Forward passes.", batches_.load());
  const std::lock_guard lock(mutex_);
  for (const auto& [status, count] : answers_)
    metrics.add("flotilla_serve_requests_total", "Requests to score, by their answer.", count,
                {{"status", std::to_string(status)}});
  metrics.add("flotilla_serve_request_seconds_total", "From their arrival to that.", seconds_);
}

}  // namespace flotilla::serve
