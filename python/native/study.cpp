#include "bindings.hpp"
#include "pipeline.hpp"
#include "torchlap/cli/main.hpp"

namespace torchlap::python {
namespace {

void set_study_for_dtype(Study& study, py::function make) {
  study.study_for_dtype([make = hold(std::move(make))](at::ScalarType dtype) {
    return with_gil([&] { return (*make)(dtype).cast<Study>(); });
  });
}

void set_pipeline_for_dtype(Study& study, py::function make) {
  study.pipeline_for_dtype([make = hold(std::move(make))](at::ScalarType dtype) {
    return with_gil([&] { return pipeline_of((*make)(dtype)); });
  });
}

void set_columns(Study& study, const std::vector<std::pair<std::string, std::string>>& titles) {
  std::vector<Column> columns;
  columns.reserve(titles.size());
  for (const auto& [metric, title] : titles) {
    columns.push_back({metric, title});
  }
  study.columns(std::move(columns));
}

Results run_study(const Study& study) {
  Results results;
  without_gil([&] { results = study.run(); });
  return results;
}

}  // namespace

void bind_study(py::module_& native) {
  py::class_<Study>(native, "Study")
      .def(py::init<std::string, const Options&>())
      .def("pipeline",
           [](Study& self, py::object adapter) { self.pipeline(pipeline_of(std::move(adapter))); })
      .def("study_for_dtype", set_study_for_dtype)
      .def("pipeline_for_dtype", set_pipeline_for_dtype)
      .def("backends", &Study::backends, py::return_value_policy::reference)
      .def("define", &Study::define, py::return_value_policy::reference)
      .def("workload", py::overload_cast<Workload>(&Study::workload),
           py::return_value_policy::reference)
      .def("axis", &Study::axis, py::return_value_policy::reference)
      .def("check",
           [](Study& self, py::object adapter) { self.check(check_of(std::move(adapter))); })
      .def("reporter", &Study::reporter, py::return_value_policy::reference)
      .def("columns", set_columns)
      .def("fact", &Study::fact, py::return_value_policy::reference)
      .def("input_file", &Study::input_file, py::return_value_policy::reference)
      .def("warning", &Study::warning, py::return_value_policy::reference)
      .def("run", run_study);
}

}  // namespace torchlap::python
