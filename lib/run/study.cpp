#include "torchlap/run/study.hpp"

#include "run/axes.hpp"
#include "run/local_runner.hpp"
#include "schedule/schedule.hpp"

namespace torchlap {

Study::Study(std::string name, StudyOptions options)
    : parts_{std::move(name), std::move(options)} {}

Study& Study::pipeline(std::shared_ptr<Pipeline> pipeline) {
  parts_.pipeline = std::move(pipeline);
  return *this;
}

Study& Study::study_for_dtype(StudyForDtype make) {
  parts_.study_for_dtype = std::move(make);
  return *this;
}

Study& Study::pipeline_for_dtype(PipelineForDtype make) {
  parts_.pipeline_for_dtype = std::move(make);
  return *this;
}

Study& Study::backends(std::vector<std::string> names) {
  parts_.backends = std::move(names);
  return *this;
}

Study& Study::backend(Backend backend) {
  parts_.backends.push_back(backend.name);
  return define(std::move(backend));
}

Study& Study::define(Backend backend) {
  if (backend.name.empty()) {
    throw InputError("a backend needs a name");
  }
  if (std::ranges::count(parts_.defined, backend.name, &Backend::name) > 0) {
    throw InputError("two backends are named '" + backend.name + "'");
  }
  parts_.defined.push_back(std::move(backend));
  return *this;
}

Study& Study::workload(std::string name, std::vector<std::string> prompts, Params params) {
  return workload(Workload{std::move(name), std::move(prompts), std::move(params)});
}

Study& Study::workload(Workload workload) {
  parts_.workloads.push_back(std::move(workload));
  return *this;
}

Study& Study::param(const std::string& name, const Params::Value& value) {
  for (Workload& workload : parts_.workloads) {
    const auto items = workload.params.items();
    // An equal value stays, and with it the record of who has read it.
    if (workload.params.contains(name) && std::ranges::count(items, std::pair(name, value)) == 0) {
      workload.params.set(name, value);
    }
  }
  return *this;
}

Study& Study::axis(std::string name, std::vector<Params::Value> values) {
  detail::StudyAxis added{std::move(name), std::move(values)};
  detail::require_valid_axis(added);
  const auto same = std::ranges::find(parts_.axes, added.name, &detail::StudyAxis::name);
  if (same == parts_.axes.end()) {
    parts_.axes.push_back(std::move(added));
  } else {
    *same = std::move(added);
  }
  return *this;
}

Study& Study::check(Check check) {
  parts_.check = std::move(check);
  return *this;
}

Study& Study::reporter(std::shared_ptr<Reporter> reporter) {
  if (!reporter) {
    throw InputError("a reporter must not be null");
  }
  parts_.reporters.push_back(std::move(reporter));
  return *this;
}

Study& Study::columns(std::vector<Column> columns) {
  parts_.columns = std::move(columns);
  return *this;
}

Study& Study::fact(std::string name, Params::Value value) {
  parts_.facts.set(std::move(name), std::move(value));
  return *this;
}

Study& Study::input_file(const std::string& name, std::filesystem::path path) {
  if (std::error_code absent; !std::filesystem::exists(path, absent)) {
    throw InputError("the input '" + name + "' is " + path.string() + ", which does not exist");
  }
  parts_.inputs[name].files.push_back(std::move(path));
  return *this;
}

Study& Study::warning(std::string text) {
  parts_.warnings.push_back(std::move(text));
  return *this;
}

Results Study::run() const {
  detail::LocalRunner runner(parts_);
  detail::SharedRunner placement(runner);
  detail::Schedule schedule{.reporters = parts_.reporters,
                            .stop_requested = [&] { return parts_.options.stop.stop_requested(); },
                            .now = [&] { return detail::ops_for(runner.device()).now(); },
                            .environment = {{"isolation", "none"}}};
  if (parts_.options.console) {
    schedule.reporters.push_back(console_reporter());
  }
  return detail::run_schedule(runner.describe(), placement, schedule);
}

}  // namespace torchlap
