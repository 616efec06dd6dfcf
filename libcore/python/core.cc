// flotilla._core: the client library, with the GIL released. The package checks shapes and types.
#include <flotilla/client.h>
#include <flotilla/model.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace flotilla::client {
namespace {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
template <class Float>
using Entries = std::vector<std::tuple<size_t, Array<const uint64_t>, Array<Float>>>;
using Wants = std::vector<std::tuple<size_t, Array<const uint64_t>>>;
using Released = nb::call_guard<nb::gil_scoped_release>;

template <class T>
std::span<T> span_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <class Entry, class Float>
std::vector<Entry> entries_of(const Entries<Float>& given) {
  std::vector<Entry> all;
  all.reserve(given.size());
  for (const auto& [number, ids, values] : given)
    all.push_back({Handle{number}, span_of(ids), span_of(values)});
  return all;
}

std::atomic<bool> has_python_ended = false;

void check_signals() {
  if (has_python_ended) return;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// Python does not tell its own exit handlers the status, and a failure must not finish the job.
void end_by_status(int status, void* own) {
  has_python_ended = true;
  auto* client = static_cast<Client*>(own);
  try {
    status == 0 ? client->close() : client->abandon();
  } catch (const std::exception& error) {
    std::fputs((std::string("flotilla: ") + error.what() + "\n").c_str(), stderr);
    client->abandon();
    std::_Exit(1);
  }
}

// A time is a tuple of its seconds and whether it is a date, and an fp32 one of its value alone.
Value value_of(nb::handle item) {
  if (nb::isinstance<nb::str>(item)) return nb::cast<std::string>(item);
  if (nb::isinstance<nb::bytes>(item)) {
    const auto bytes = nb::borrow<nb::bytes>(item);
    return std::string(bytes.c_str(), bytes.size());
  }
  if (nb::isinstance<nb::float_>(item)) return nb::cast<double>(item);
  if (int64_t whole = 0; nb::try_cast(item, whole, false)) return whole;
  if (nb::isinstance<nb::int_>(item)) return nb::str(item).c_str();
  const auto parts = nb::cast<nb::tuple>(item);
  const auto number = nb::cast<double>(parts[0]);
  if (parts.size() == 1) return static_cast<float>(number);
  return nb::cast<bool>(parts[1]) ? Value(Date{number}) : Value(Time{number});
}

template <class T>
bool take_array(nb::handle given, std::vector<Value>& values) {
  Array<const T> array;
  if (!nb::try_cast(given, array, false)) return false;
  values.assign(array.data(), array.data() + array.size());
  return true;
}

using GivenColumn = std::tuple<std::string, nb::object, std::vector<size_t>>;

nb::bytes predict(const Model& model, const std::vector<GivenColumn>& given) {
  std::vector<Column> columns;
  columns.reserve(given.size());
  for (const auto& [name, items, ends] : given) {
    std::vector<Value>& values = columns.emplace_back(Column{name, {}, ends}).values;
    if (nb::isinstance<nb::list>(items)) {
      for (const nb::handle item : items) values.push_back(value_of(item));
    } else if (!take_array<float>(items, values) && !take_array<double>(items, values) &&
               !take_array<int64_t>(items, values) && !take_array<uint64_t>(items, values)) {
      throw nb::type_error("a column is a list, or an array of fp32, fp64, int64 or uint64");
    }
  }
  std::vector<float> scores;
  {
    const nb::gil_scoped_release released;
    scores = model.predict(columns);
  }
  return nb::bytes(scores.data(), scores.size() * sizeof(float));
}

void bind_client(nb::module_& module) {
  nb::class_<Client>(module, "Client")
      .def("__init__",
           [](Client* place, bool heeds_variables, const std::vector<std::string>& files,
              const std::vector<std::string>& settings, const std::string& output) {
             new (place) Client({heeds_variables, files, settings, output, check_signals});
           })
      .def("rank", &Client::rank, Released())
      .def("workers", &Client::workers, Released())
      .def("table",
           [](Client& client, const std::string& name, size_t width, const std::string& optimizer,
              const std::string& initializer) {
             return static_cast<size_t>(client.table(name, width, {optimizer, initializer}));
           })
      .def("dense",
           [](Client& client, const std::string& name, const std::vector<size_t>& shape,
              const std::string& optimizer, const std::string& initializer,
              const Array<const float>& values) {
             return static_cast<size_t>(
                 client.dense(name, shape, {optimizer, initializer}, span_of(values)));
           })
      .def("pull",
           [](Client& client, const Entries<float>& reads, bool creates, bool prefetched) {
             const nb::gil_scoped_release released;
             const auto pull = prefetched ? &Client::pull_prefetched : &Client::pull;
             (client.*pull)(entries_of<Read>(reads), creates);
           })
      .def("prefetch",
           [](Client& client, const Wants& given, bool creates) {
             const nb::gil_scoped_release released;
             std::vector<Want> wants;
             wants.reserve(given.size());
             for (const auto& [number, ids] : given)
               wants.push_back({Handle{number}, span_of(ids)});
             client.prefetch(wants, creates);
           })
      .def("push",
           [](Client& client, const Entries<const float>& gradients) {
             const nb::gil_scoped_release released;
             client.push(entries_of<Gradient>(gradients));
           })
      .def("step", &Client::step, Released())
      .def("barrier", &Client::barrier, Released())
      .def("save", &Client::save, Released())
      .def("load", &Client::load, Released())
      .def("close", &Client::close, Released())
      .def("end_at_exit",
           [](nb::pointer_and_handle<Client> client) {
             client.h.inc_ref();
             ::on_exit(end_by_status, client.p);
           })
      .def("abandon", &Client::abandon, Released());
}

void bind(nb::module_& module) {
  nb::set_leak_warnings(false);
  module.attr("version") = FLOTILLA_VERSION;
  const nb::exception<Failure> failure(module, "Error", PyExc_RuntimeError);
  const nb::exception<BadInput> bad_input(module, "InputError",
                                          nb::make_tuple(failure, nb::handle(PyExc_ValueError)));
  const nb::exception<Rewound> rewound(module, "Rewound", failure);
  module.def("variable", variable);
  bind_client(module);
  nb::class_<Model>(module, "Model")
      .def(nb::init<const std::string&>(), Released())
      .def("columns", &Model::columns)
      .def("version", &Model::version)
      .def("scores_per_row", &Model::scores_per_row)
      .def("predict", predict);
}

}  // namespace
}  // namespace flotilla::client

NB_MODULE(_core, module) {  // NOLINT(*-value-param, *-identifier-naming, *-c-arrays): nanobind's.
  flotilla::client::bind(module);
}
