#include "bindings.hpp"
#include "torchlap/core/workload.hpp"

namespace torchlap::python {
namespace {

Params params_of(const std::vector<std::pair<std::string, Params::Value>>& items) {
  Params params;
  for (const auto& [name, value] : items) {
    params.set(name, value);
  }
  return params;
}

/// The value, converted to the type of `like`.
Params::Value read_like(const Params& params, const std::string& name, const Params::Value& like) {
  return std::visit([&]<class T>(const T&) { return Params::Value(params.get<T>(name)); }, like);
}

}  // namespace

void bind_params(py::module_& native) {
  py::class_<Params>(native, "Params")
      .def(py::init(&params_of))
      .def("contains", &Params::contains)
      .def("items", &Params::items)
      .def("read", read_like);
  py::class_<Workload>(native, "Workload")
      .def(py::init(
          [](std::string name, std::vector<std::string> prompts, Params params, bool check) {
            return Workload{std::move(name), std::move(prompts), std::move(params), check};
          }))
      .def_readonly("name", &Workload::name)
      .def_readonly("prompts", &Workload::prompts)
      .def_readonly("params", &Workload::params);
}

}  // namespace torchlap::python
