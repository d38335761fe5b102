#include "lap.hpp"

#include "bindings.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::python {
namespace {

struct StageHandle {
  std::shared_ptr<LapHandle> lap;
  std::string name;
  std::size_t depth = 0;
};

void record_metric(const LapHandle& handle, const std::string& name, double value, std::string unit,
                   const std::string& better) {
  for (const Better known : {Better::higher, Better::lower, Better::neither}) {
    if (to_string(known) == better) {
      handle.lap().record(name, {value, std::move(unit), known});
      return;
    }
  }
  throw InputError("better is '" + better + "', but must be higher, lower or neither");
}

}  // namespace

LapHandle::Loan::Loan(LapHandle& handle, Lap& lap) : handle_(handle) {
  handle.lap_ = &lap;
  handle.thread_ = std::this_thread::get_id();
}

LapHandle::Loan::~Loan() {
  handle_.leave(0);
  handle_.lap_ = nullptr;
}

Lap& LapHandle::lap() const {
  if (lap_ == nullptr) {
    throw Error("a lap can be used only during the run that it was given to");
  }
  if (thread_ != std::this_thread::get_id()) {
    throw Error("a lap can be used only on the thread that runs the pipeline");
  }
  return *lap_;
}

std::size_t LapHandle::enter(const std::string& stage) {
  // NOLINTNEXTLINE(modernize-make-shared): a Stage cannot be moved
  stages_.push_back(std::shared_ptr<Lap::Stage>(new Lap::Stage(lap().stage(stage))));
  return stages_.size() - 1;
}

void LapHandle::leave(std::size_t depth) {
  while (stages_.size() > depth) {
    stages_.pop_back();
  }
}

void bind_lap(py::module_& native) {
  py::class_<StageHandle>(native, "Stage")
      .def("__enter__", [](StageHandle& stage) { stage.depth = stage.lap->enter(stage.name); })
      .def("__exit__", [](StageHandle& stage, const py::args&) { stage.lap->leave(stage.depth); });
  py::class_<LapHandle, std::shared_ptr<LapHandle>>(native, "Lap")
      .def_property_readonly("device", [](const LapHandle& self) { return self.lap().device(); })
      .def_property_readonly("checking",
                             [](const LapHandle& self) { return self.lap().checking(); })
      .def_property_readonly("generator",
                             [](const LapHandle& self) { return self.lap().generator(); })
      .def(
          "stage",
          [](std::shared_ptr<LapHandle> self, std::string name) {
            return StageHandle{std::move(self), std::move(name)};
          },
          py::arg("name"))
      .def(
          "count",
          [](const LapHandle& self, std::string_view name, double amount) {
            self.lap().count(name, amount);
          },
          py::arg("name"), py::arg("amount"))
      .def("record", record_metric, py::arg("name"), py::arg("value"), py::arg("unit") = "",
           py::arg("better") = "neither")
      .def(
          "note",
          [](const LapHandle& self, const std::string& name, std::string text) {
            self.lap().note(name, std::move(text));
          },
          py::arg("name"), py::arg("text"))
      .def("backend_took_effect", [](const LapHandle& self) { self.lap().backend_took_effect(); })
      .def("outputs_vary", [](const LapHandle& self) { self.lap().outputs_vary(); });
}

}  // namespace torchlap::python
