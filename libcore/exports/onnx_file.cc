// The one file that knows ONNX's protocol buffers.
#include <onnx/onnx_pb.h>

#include <climits>

#include "base/text.h"
#include "exports/network.h"

namespace flotilla::exports {
namespace {

constexpr int kIrVersion = 8;
constexpr int kOpset = 17;
constexpr int kMlOpset = 2;
constexpr const char* kMlDomain = "ai.onnx.ml";

void write_port(const Network::Port& port, onnx::ValueInfoProto& out) {
  out.set_name(port.name);
  onnx::TypeProto::Tensor& tensor = *out.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(port.type));
  for (const int64_t size : port.shape) {
    onnx::TensorShapeProto::Dimension& axis = *tensor.mutable_shape()->add_dim();
    size >= 0 ? axis.set_dim_value(size)
              : axis.set_dim_param(size == Network::kBatch ? "batch" : "listed");
  }
}

void write_step(const graph::Onnx::Step& step, onnx::NodeProto& out) {
  out.set_name(step.output);
  out.set_op_type(step.type);
  if (step.type == "LabelEncoder") out.set_domain(kMlDomain);
  for (const std::string& input : step.inputs) out.add_input(input);
  out.add_output(step.output);
  for (const auto& [name, value] : step.settings) {
    onnx::AttributeProto& setting = *out.add_attribute();
    setting.set_name(name);
    const auto* list = std::get_if<graph::Onnx::Sizes>(&value);
    setting.set_type(list != nullptr ? onnx::AttributeProto::INTS : onnx::AttributeProto::INT);
    list != nullptr ? setting.mutable_ints()->Add(list->begin(), list->end())
                    : setting.set_i(std::get<int64_t>(value));
  }
}

}  // namespace

std::string Network::serialize(const std::string& version) const {
  ::onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("Flotilla");
  model.set_producer_version(FLOTILLA_VERSION);
  model.add_opset_import()->set_version(kOpset);
  if (onnx.reads("ids")) {
    ::onnx::OperatorSetIdProto& more = *model.add_opset_import();
    more.set_domain(kMlDomain);
    more.set_version(kMlOpset);
  }
  ::onnx::StringStringEntryProto& fact = *model.add_metadata_props();
  fact.set_key("model_version");
  fact.set_value(version);

  ::onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("flotilla");
  for (const Port& each : inputs) write_port(each, *graph.add_input());
  for (const Port& each : outputs) write_port(each, *graph.add_output());
  for (const auto& step : onnx.steps) write_step(step, *graph.add_node());
  for (const auto& [name, type, shape, bytes] : onnx.constants) {
    ::onnx::TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(static_cast<int>(type));
    tensor.mutable_dims()->Add(shape.begin(), shape.end());
    tensor.set_raw_data(bytes);
  }
  if (const size_t bytes = model.ByteSizeLong(); bytes > INT_MAX)
    throw InputError("the ONNX file would take {}, and the format allows 2 GiB{}",
                     bytes_text(static_cast<double>(bytes)),
                     onnx.reads("ids") ? "; lower --max-onnx-bytes" : "");
  return model.SerializeAsString();
}

}  // namespace flotilla::exports
