#include "workers/protocol.hpp"

#include "core/json_count.hpp"
#include "results/results_json.hpp"
#include "schedule/tuning.hpp"

namespace torchlap::detail {
namespace {

Json plan_to_json(const Plan& plan) {
  const Settings& settings = plan.settings;
  Json object = {{"study", plan.study},
                 {"identity", to_json(plan.identity)},
                 {"has_reporters", plan.has_reporters},
                 {"sweep", plan.sweep},
                 {"warnings", plan.warnings},
                 {"console", plan.console},
                 {"min_warm_up_s", settings.min_warm_up.count()},
                 {"delay_s", settings.delay.count()},
                 {"default_budget_s", settings.default_budget.count()},
                 {"pairing", to_string(settings.pairing)},
                 {"seed", settings.seed},
                 {"require", settings.require}};
  if (settings.budget) {
    object["budget_s"] = settings.budget->count();
  }
  if (settings.rounds) {
    object["rounds"] = *settings.rounds;
  }
  for (const BackendPlan& b : plan.backends) {
    object["backends"].push_back(
        {{"name", b.name}, {"params", to_json(b.params)}, {"environment", b.environment}});
  }
  for (const WorkloadPlan& w : plan.workloads) {
    object["workloads"].push_back({{"name", w.name}, {"params", to_json(w.params)}});
    if (w.point) {
      object["workloads"].back()["point"] = to_json(*w.point);
    }
  }
  for (const Column& column : plan.columns) {
    object["columns"].push_back({{"metric", column.metric}, {"title", column.title}});
  }
  return object;
}

Params params_at(const Json& object, const char* key) {
  return params_from_json(object.value(key, Json::object()));
}

Plan plan_from_json(const Json& object) {
  Plan plan{.study = object.at("study"),
            .settings = {.min_warm_up = Seconds(object.value("min_warm_up_s", 0.0)),
                         .delay = Seconds(object.value("delay_s", 0.0)),
                         .seed = json_count<std::uint64_t>(object.value("seed", Json(0)), "seed"),
                         .require = object.value("require", std::vector<std::string>())},
            .identity = params_at(object, "identity"),
            .has_reporters = object.value("has_reporters", false),
            .sweep = stored_as_sweep(object),
            .warnings = object.value("warnings", std::vector<std::string>()),
            .console = object.value("console", true)};
  plan.settings.default_budget =
      Seconds(object.value("default_budget_s", plan.settings.default_budget.count()));
  plan.settings.pairing = pairing_named(object.value("pairing", "auto"));
  if (object.contains("budget_s")) {
    plan.settings.budget = Seconds(object["budget_s"].get<double>());
  }
  if (object.contains("rounds")) {
    plan.settings.rounds = json_count(object["rounds"], "rounds");
  }
  for (const Json& b : object.at("backends")) {
    plan.backends.push_back({b.at("name"), params_at(b, "params"),
                             b.value("environment", std::map<std::string, std::string>())});
  }
  for (const Json& w : object.at("workloads")) {
    plan.workloads.push_back({w.at("name"), params_at(w, "params"), point_in(w)});
  }
  for (const Json& column : object.value("columns", Json::array())) {
    plan.columns.push_back({column.at("metric"), column.at("title")});
  }
  if (plan.backends.empty()) {
    throw InputError("the worker's study has no backend");
  }
  return plan;
}

Slot slot_from_json(const Json& object) {
  Slot slot{object.at("backend"), json_count(object.at("calls"), "calls"),
            object.value("kept", true), object.value("short_calls", false)};
  if (slot.calls < 1) {
    throw InputError("a slot must have at least one call");
  }
  if (object.contains("candidate")) {
    slot.candidate = json_count(object["candidate"], "candidate");
  }
  if (object.contains("marked")) {
    slot.marked = marked_steps_from_json(object["marked"]);
  }
  return slot;
}

Json reply_to_sample(Runner& runner, const Json& request) {
  std::vector<Slot> slots;
  for (const Json& slot : request.at("slots")) {
    slots.push_back(slot_from_json(slot));
  }
  Json samples = Json::array();
  for (const Sample& sample : runner.sample(request.at("workload"), slots)) {
    samples.push_back(to_json(sample));
  }
  return {{"samples", std::move(samples)}};
}

Json reply_to_prepare(Runner& runner, const Json& request) {
  CellRequest cell{request.at("workload"), request.at("backend"),
                   request.value("baseline_file", "")};
  if (request.contains("configuration")) {
    cell.configuration = json_count(request["configuration"], "configuration");
    cell.candidate = request.value("candidate", false);
  }
  // A parent that does not say that it tunes expects the worker to.
  Prepared prepared = runner.prepare(cell);
  if (!prepared.configurations.empty() && !request.value("tunes", false)) {
    prepared = tune_and_prepare(runner, cell, runner.describe().settings);
  }
  Json reply = {{"cell", to_json(prepared.cell)},
                {"batchable", prepared.batchable},
                {"wants_lead_in", prepared.wants_lead_in},
                {"wants_hold", prepared.wants_hold},
                {"unpairable", prepared.unpairable}};
  for (const Params& configuration : prepared.configurations) {
    reply["configurations"].push_back(to_json(configuration));
  }
  return reply;
}

Json carry_out(Runner& runner, const Json& request) {
  const std::string op = request.at("op");
  if (op == "sample") {
    return reply_to_sample(runner, request);
  }
  if (op == "describe") {
    return plan_to_json(runner.describe());
  }
  if (op == "load") {
    const Loaded loaded = runner.load();
    return {{"seconds", loaded.seconds},
            {"environment", to_json(loaded.environment)},
            {"profiles", loaded.profiles},
            {"identity", to_json(loaded.identity)}};
  }
  if (op == "prepare") {
    return reply_to_prepare(runner, request);
  }
  if (op == "probe") {
    return {{"cell", to_json(runner.probe(cell_from_json(request.at("cell"))))}};
  }
  if (op == "profile") {
    return {{"cell", to_json(runner.profile(cell_from_json(request.at("cell"))))}};
  }
  if (op == "release") {
    runner.release();
  } else if (op == "report") {
    runner.report(results_from_json(request.at("results"), "the results"));
  } else {
    throw Error("the worker does not know the request '" + op + "'");
  }
  return Json::object();
}

CellResult cell_of_reply(const Json& reply) { return cell_from_json(reply.at("cell")); }

}  // namespace

Json to_json(const Slot& slot) {
  Json object = {{"backend", slot.backend},
                 {"calls", slot.calls},
                 {"kept", slot.kept},
                 {"short_calls", slot.short_calls}};
  if (slot.candidate) {
    object["candidate"] = *slot.candidate;
  }
  if (slot.marked) {
    object["marked"] = *slot.marked;
  }
  return object;
}

Json to_json(const Sample& sample) {
  Json object = {{"seconds", sample.seconds}};
  if (!sample.metrics.empty()) {
    object["metrics"] = to_json(sample.metrics);
  }
  if (!sample.stages.empty()) {
    object["stages"] = to_json(sample.stages);
  }
  if (!sample.flags.empty()) {
    object["flags"] = sample.flags;
  }
  if (!sample.throttled.empty()) {
    object["throttled"] = sample.throttled;
  }
  if (sample.hold_failed) {
    object["hold_failed"] = true;
  }
  if (sample.status != Status::ok) {
    object["status"] = to_string(sample.status);
    object["reason"] = sample.reason;
  }
  if (sample.timeline) {
    object["timeline"] = to_json(*sample.timeline);
  }
  return object;
}

Sample sample_from_json(const Json& object) {
  return {.seconds = object.at("seconds"),
          .metrics = metrics_from_json(object.value("metrics", Json::object())),
          .stages = stages_from_json(object.value("stages", Json::array())),
          .flags = object.value("flags", std::vector<std::string>()),
          .throttled = object.value("throttled", ""),
          .status = status_named(object.value("status", "ok")),
          .reason = object.value("reason", ""),
          .timeline = object.contains("timeline")
                          ? std::optional(timeline_from_json(object["timeline"]))
                          : std::nullopt,
          .hold_failed = object.value("hold_failed", false)};
}

Json reply_to(const std::function<Runner&()>& runner, const Json& request) {
  return reply_or_error([&] { return carry_out(runner(), request); });
}

Json reply_or_error(const std::function<Json()>& reply) {
  try {
    return reply();
  } catch (const ProcessLost& lost) {
    return {{"error", lost.what()},
            {"kind", "lost"},
            {"status", to_string(lost.status)},
            {"backend", lost.backend}};
  } catch (const Stopped& stopped) {
    return {{"error", stopped.what()}, {"kind", "stopped"}};
  } catch (const InputError& error) {
    return {{"error", error.what()}, {"kind", "input"}};
  } catch (const std::exception& error) {
    return {{"error", error.what()}, {"kind", "other"}};
  }
}

void throw_if_error(const Json& reply) {
  if (!reply.contains("error")) {
    return;
  }
  const std::string message = reply["error"];
  const std::string kind = reply.value("kind", "other");
  if (kind == "lost") {
    throw ProcessLost(reply.value("status", "") == "timeout" ? Status::timeout : Status::crashed,
                      message, reply.value("backend", ""));
  }
  if (kind == "stopped") {
    throw Stopped();
  }
  if (kind == "input") {
    throw InputError(message);
  }
  throw Error(message);
}

template <class Read>
auto RemoteRunner::ask(const Json& request, const Read& read) {
  return reading_json("the worker's reply", [&] {
    const Json reply = exchange(request);
    throw_if_error(reply);
    return read(reply);
  });
}

Plan RemoteRunner::describe() { return ask({{"op", "describe"}}, plan_from_json); }

Loaded RemoteRunner::load() {
  return ask({{"op", "load"}, {"downloads", true}}, [](const Json& reply) {
    return Loaded{reply.at("seconds"), params_at(reply, "environment"),
                  reply.value("profiles", false), params_at(reply, "identity")};
  });
}

Prepared RemoteRunner::prepare(const CellRequest& request) {
  Json message = {{"op", "prepare"},
                  {"workload", request.workload},
                  {"backend", request.backend},
                  {"baseline_file", request.baseline_file},
                  {"tunes", true}};
  if (request.configuration) {
    message["configuration"] = *request.configuration;
    message["candidate"] = request.candidate;
  }
  return ask(message, [&](const Json& reply) {
    Prepared prepared{cell_of_reply(reply), reply.value("batchable", true),
                      reply.value("wants_lead_in", true),
                      reply.value("unpairable", Prepared().unpairable)};
    prepared.wants_hold = reply.value("wants_hold", false);
    for (const Json& configuration : reply.value("configurations", Json::array())) {
      prepared.configurations.push_back(params_from_json(configuration));
    }
    if (prepared.configurations.empty() ? prepared.cell.status == Status::pending
                                        : request.configuration.has_value()) {
      throw Error("the worker left a cell pending");
    }
    return prepared;
  });
}

std::vector<Sample> RemoteRunner::sample(const std::string& workload, std::span<const Slot> slots) {
  Json request = {{"op", "sample"}, {"workload", workload}, {"slots", Json::array()}};
  for (const Slot& slot : slots) {
    request["slots"].push_back(to_json(slot));
  }
  return ask(request, [&](const Json& reply) {
    std::vector<Sample> samples;
    for (const Json& sample : reply.at("samples")) {
      samples.push_back(sample_from_json(sample));
    }
    if (samples.size() != slots.size()) {
      throw Error("the worker did not answer with one sample a slot");
    }
    return samples;
  });
}

CellResult RemoteRunner::probe(CellResult cell) {
  return ask({{"op", "probe"}, {"cell", to_json(cell)}}, cell_of_reply);
}

void RemoteRunner::release() {
  ask({{"op", "release"}}, [](const Json&) {});
}

CellResult RemoteRunner::profile(CellResult cell) {
  return ask({{"op", "profile"}, {"cell", to_json(cell)}}, cell_of_reply);
}

void RemoteRunner::report(const Results& results) {
  ask({{"op", "report"}, {"results", detail::to_json(results)}}, [](const Json&) {});
}

}  // namespace torchlap::detail
