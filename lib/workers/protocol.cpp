#include "workers/protocol.hpp"

namespace torchlap::detail {
namespace {

Json carry_out(Runner& runner, const Json& request) {
  const std::string op = request.at("op");
  if (op == "sample") {
    const auto slots = request.at("slots").get<std::vector<Slot>>();
    return {{"samples", runner.sample(request.at("workload"), slots)}};
  }
  if (op == "describe") {
    return runner.describe();
  }
  if (op == "load") {
    return runner.load();
  }
  if (op == "prepare") {
    return runner.prepare(request.get<CellRequest>());
  }
  if (op == "probe" || op == "profile") {
    auto cell = request.at("cell").get<CellResult>();
    return {
        {"cell", op == "probe" ? runner.probe(std::move(cell)) : runner.profile(std::move(cell))}};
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

}  // namespace

Json reply_to(const std::function<Runner&()>& runner, const Json& request) {
  return reply_or_error([&] { return carry_out(runner(), request); });
}

Json reply_or_error(const std::function<Json()>& reply) {
  try {
    return reply();
  } catch (const ProcessLost& lost) {
    return {{"error", lost.what()},
            {"kind", "lost"},
            {"status", lost.status},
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
    throw ProcessLost(reply.at("status"), message, reply.at("backend"));
  }
  if (kind == "stopped") {
    throw Stopped();
  }
  if (kind == "input") {
    throw InputError(message);
  }
  throw Error(message);
}

template <class Reply>
Reply RemoteRunner::ask(const char* op, Json fields, const char* key) {
  fields["op"] = op;
  return reading_json("the worker's reply", [&] {
    const Json reply = exchange(fields);
    throw_if_error(reply);
    return (key == nullptr ? reply : reply.at(key)).get<Reply>();
  });
}

Plan RemoteRunner::describe() { return ask<Plan>("describe"); }

Loaded RemoteRunner::load() { return ask<Loaded>("load"); }

Prepared RemoteRunner::prepare(const CellRequest& request) {
  return ask<Prepared>("prepare", request);
}

std::vector<Sample> RemoteRunner::sample(const std::string& workload, std::span<const Slot> slots) {
  const Json request = {{"workload", workload}, {"slots", std::vector(slots.begin(), slots.end())}};
  return ask<std::vector<Sample>>("sample", request, "samples");
}

CellResult RemoteRunner::probe(CellResult cell) {
  return ask<CellResult>("probe", {{"cell", cell}}, "cell");
}

void RemoteRunner::release() { ask("release"); }

CellResult RemoteRunner::profile(CellResult cell) {
  return ask<CellResult>("profile", {{"cell", cell}}, "cell");
}

void RemoteRunner::report(const Results& results) {
  ask("report", {{"results", detail::to_json(results)}});
}

}  // namespace torchlap::detail
