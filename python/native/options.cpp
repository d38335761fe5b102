#include <initializer_list>

#include "bindings.hpp"
#include "torchlap/cli/main.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::python {
namespace {

template <class T>
T choose(py::handle value, std::initializer_list<std::pair<const char*, T>> choices) {
  std::string known;
  for (const auto& [name, choice] : choices) {
    if (value.cast<std::string>() == name) {
      return choice;
    }
    known += (known.empty() ? "" : ", ") + std::string(name);
  }
  throw InputError("it must be one of " + known);
}

using Setter = std::function<void(StudyOptions&, py::handle)>;

template <class T>
Setter plain(T StudyOptions::* member) {
  return [member](StudyOptions& options, py::handle value) { options.*member = value.cast<T>(); };
}

template <class T>
Setter seconds(T StudyOptions::* member) {
  return [member](StudyOptions& options, py::handle value) {
    options.*member = Seconds(value.cast<double>());
  };
}

const std::map<std::string, Setter>& setters() {
  static const std::map<std::string, Setter> by_name{
      {"device", [](StudyOptions& o, py::handle v) { o.device = parse_device(py::str(v)); }},
      {"dtype", [](StudyOptions& o, py::handle v) { o.dtype = parse_dtype(py::str(v)); }},
      {"budget", seconds(&StudyOptions::budget)},
      {"seed", plain(&StudyOptions::seed)},
      {"threads", plain(&StudyOptions::threads)},
      {"stream", plain(&StudyOptions::stream)},
      {"timer",
       [](StudyOptions& o, py::handle v) {
         o.timer = choose<decltype(&host_timer)>(
             v, {{"host", host_timer}, {"event", event_timer}, {"graph", graph_timer}});
       }},
      {"cache",
       [](StudyOptions& o, py::handle v) {
         o.cache = choose<Cache>(v, {{"warm", Cache::warm}, {"cold", Cache::cold}});
       }},
      {"check", plain(&StudyOptions::check)},
      {"quality", plain(&StudyOptions::quality)},
      {"explain", plain(&StudyOptions::explain)},
      {"rounds", plain(&StudyOptions::rounds)},
      {"min_warm_up", seconds(&StudyOptions::min_warm_up)},
      {"delay", seconds(&StudyOptions::delay)},
      {"require", plain(&StudyOptions::require)},
      {"capture_cases", plain(&StudyOptions::capture_cases)},
      {"trace_folder", plain(&StudyOptions::trace_folder)},
      {"stop",
       [](StudyOptions& o, py::handle v) { o.stop = v.cast<std::stop_source&>().get_token(); }},
      {"console", plain(&StudyOptions::console)},
      {"default_budget", seconds(&StudyOptions::default_budget)},
      {"pairing",
       [](StudyOptions& o, py::handle v) {
         o.pairing = choose<Pairing>(
             v, {{"auto", Pairing::automatic}, {"runs", Pairing::runs}, {"calls", Pairing::calls}});
       }},
      {"sweep", plain(&StudyOptions::sweep)},
      {"call_folder", plain(&StudyOptions::call_folder)},
      {"save_call", plain(&StudyOptions::save_call)},
      {"save_failing_calls", plain(&StudyOptions::save_failing_calls)},
      {"remove_launch_gaps", plain(&StudyOptions::remove_launch_gaps)},
      {"count_launches", plain(&StudyOptions::count_launches)}};
  return by_name;
}

void set_option(Options& options, const std::string& name, py::handle value) {
  const auto setter = setters().find(name);
  if (setter == setters().end()) {
    throw InputError("a study has no option '" + name + "'");
  }
  const std::string refusal = "the option " + name + " cannot be " + std::string(py::repr(value));
  try {
    setter->second(options, value);
  } catch (const py::cast_error&) {
    throw InputError(refusal);
  } catch (const InputError& error) {
    throw InputError(refusal + ": " + error.what());
  }
}

}  // namespace

void bind_options(py::module_& native) {
  py::class_<std::stop_source>(native, "StopSource")
      .def(py::init())
      .def("request_stop", [](std::stop_source& source) { source.request_stop(); });
  py::class_<Options>(native, "Options")
      .def(py::init())
      .def("copy", [](const Options& self) { return self; })
      .def("set", set_option)
      .def_property_readonly("device", [](const Options& self) { return self.device; })
      .def_property_readonly("dtype", [](const Options& self) { return self.dtype; })
      .def_property_readonly("seed", [](const Options& self) { return self.seed; })
      .def_readonly("backends", &Options::backends)
      .def_readonly("params", &Options::params)
      .def_readonly("out", &Options::out);
}

}  // namespace torchlap::python
