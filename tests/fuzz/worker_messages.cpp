#include <cmath>

#include "fuzz/fuzz.hpp"
#include "workers/protocol.hpp"

namespace torchlap::fuzz {
namespace {

using detail::Json;

/// A worker that gives one reply, whatever it is asked.
class ScriptedWorker : public detail::RemoteRunner {
 public:
  explicit ScriptedWorker(const Json& reply) : reply_(reply) {}
  Json exchange(const Json& /*request*/) override { return reply_; }

 private:
  const Json& reply_;
};

/// The parent's side: the message as the reply to each kind of request.
void read_as_reply(const Json& message) {
  ScriptedWorker worker(message);
  const auto attempt = [](const auto& ask) {
    try {
      ask();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a reply fits one request at most
    }
  };
  attempt([&] { expect(!worker.describe().backends.empty()); });
  attempt([&] { worker.load(); });
  attempt([&] {
    const detail::Prepared prepared = worker.prepare({"w", "b"});
    expect(prepared.cell.status != Status::pending || !prepared.configurations.empty());
  });
  attempt([&] { worker.probe({}); });
  attempt([&] {
    for (const detail::Sample& sample : worker.sample("w", std::vector<detail::Slot>(2))) {
      expect(std::isfinite(sample.seconds));
    }
  });
}

}  // namespace

void worker_messages(std::string_view bytes) {
  const Json message = detail::parse_json(bytes, "message");
  read_as_reply(message);
  // The worker's side, passing the request on to a runner that replies with the same message.
  ScriptedWorker worker(message);
  expect(detail::reply_to([&]() -> detail::Runner& { return worker; }, message).is_object());
}

}  // namespace torchlap::fuzz
