#include "bindings.hpp"
#include "torchlap/calls/layer.hpp"

namespace torchlap::python {
namespace {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;
/// By position, the tensors that the watcher wants in the place of those that it was given.
using Replaced = std::map<std::size_t, at::Tensor>;

template <class Watch>
Replaced replaced_by(const NamedTensors& given, const Watch& watch) {
  detail::LayerValues values;
  for (const auto& [name, tensor] : given) {
    values.push_back({name, tensor});
  }
  watch(values);
  Replaced replaced;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!values[i].tensor.is_same(given[i].second)) {
      replaced[i] = values[i].tensor;
    }
  }
  return replaced;
}

}  // namespace

void bind_layers(py::module_& native) {
  using detail::LayerValues;
  using detail::LayerWatcher;
  py::class_<LayerWatcher>(native, "LayerWatcher")
      .def("enter",
           [](LayerWatcher& self, const std::string& path, const NamedTensors& inputs) {
             return replaced_by(inputs,
                                [&](LayerValues& values) { self.enter(path, true, values); });
           })
      .def("only_times", &LayerWatcher::only_times)
      .def("skip", &LayerWatcher::skip)
      .def("leave", [](LayerWatcher& self, const NamedTensors& outputs) {
        return replaced_by(outputs, [&](LayerValues& values) { self.leave(values); });
      });
  // A breakdown calls these at every layer, so they convert as little as they can.
  native.def("begin_layer", [](std::string_view path) {
    LayerWatcher* const watcher = detail::layer_watcher();
    if (LayerValues none; watcher != nullptr) {
      watcher->enter(path, true, none);
    }
  });
  native.def("end_layer", [] {
    LayerWatcher* const watcher = detail::layer_watcher();
    if (LayerValues none; watcher != nullptr) {
      watcher->leave(none);
    }
  });
  native.def("layer_watcher", detail::layer_watcher, py::return_value_policy::reference);
}

}  // namespace torchlap::python
