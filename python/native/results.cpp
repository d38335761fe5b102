#include <sstream>

#include "bindings.hpp"
#include "torchlap/core/text.hpp"
#include "torchlap/report/golden.hpp"
#include "torchlap/report/reporters.hpp"

namespace torchlap::python {
namespace {

class FunctionReporter : public Reporter {
 public:
  explicit FunctionReporter(py::function function) : function_(hold(std::move(function))) {}
  void end(const Results& results) override {
    with_gil([&] { (*function_)(Results(results)); });
  }

 private:
  Held function_;
};

std::string console_text(const Results& results) {
  std::ostringstream tables;
  std::ostream no_progress(nullptr);
  console_reporter(tables, no_progress, false)->end(results);
  return tables.str();
}

}  // namespace

void bind_results(py::module_& native) {
  py::class_<Results>(native, "Results")
      .def("exit_status", &Results::exit_status)
      .def("to_json", [](const Results& self) { return to_json(self); })
      .def("to_text", console_text)
      .def("report",
           [](const Results& self, const Reporters& reporters) {
             without_gil([&] { report_results(self, reporters); });
           })
      .def("check_golden",
           [](const Results& self, const std::filesystem::path& file, double tolerance,
              std::string device_key) {
             return check_golden(self, file, {tolerance, false, std::move(device_key)});
           })
      .def("update_golden", [](const Results& self, const std::filesystem::path& file,
                               double tolerance, bool mean, std::string device_key, bool no_time) {
        update_golden(self, file, {tolerance, mean, std::move(device_key), no_time});
      });
  native.def("read_results", read_results);
  native.attr("GOLDEN_TOLERANCE") = GoldenOptions().tolerance;

  py::class_<GoldenReport>(native, "GoldenReport")
      .def_property_readonly("passed", &GoldenReport::passed)
      .def_property_readonly("failures", &GoldenReport::failures)
      .def("write", write_golden_reports, py::arg("folder"))
      .def("__bool__", &GoldenReport::passed)
      .def("__repr__", [](const GoldenReport& self) { return to_text(self); });

  const py::class_<Reporter, std::shared_ptr<Reporter>> opaque(native, "Reporter");
  native.def("function_reporter", [](py::function function) -> std::shared_ptr<Reporter> {
    return std::make_shared<FunctionReporter>(std::move(function));
  });
  native.def("json_reporter", json_reporter, py::arg("file"));
  native.def("csv_reporter", csv_reporter, py::arg("file"));
  native.def("markdown_reporter", markdown_reporter, py::arg("file"));
  native.def("html_reporter", html_reporter, py::arg("file"));
  native.def("chart_reporter", chart_reporter, py::arg("folder"));
  native.def("claim_folder",
             [](const std::filesystem::path& folder) { return claim_folder(folder); });
  native.def("without_secrets", without_secrets);
  native.def("folder_reporters", folder_reporters);
}

}  // namespace torchlap::python
