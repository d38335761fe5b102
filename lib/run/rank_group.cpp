#include <fmt/format.h>

#include <condition_variable>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "core/machine.hpp"
#include "run/rank_group.hpp"

namespace torchlap::detail {
namespace {

/// A rank whose counter stands still this long is dead.
constexpr Seconds kSilence{10};
constexpr std::chrono::milliseconds kBeatPeriod{500};

}  // namespace

/// The store, and a thread that tells the others that this rank lives and listens for them.
class RankGroup::Link {
 public:
  Link(RankInfo rank, Seconds timeout) : info(std::move(rank)), timeout_(timeout) {
    // Each study of one process has keys of its own.
    static int studies = 0;
    prefix_ = fmt::format("torchlap/{}/{}/", info.attempt, studies++);
    store_ = connect(info.rank == 0 && !info.launcher_store);
    watcher_ = std::jthread(
        [this, own = connect(false)](const std::stop_token& stop) { watch(*own, stop); });
  }

  void require_all_alive() const {
    const std::scoped_lock lock(mutex_);
    if (!fault_.empty()) {
      throw Error(fault_);
    }
  }

  void put(const std::string& key, const Json& value) {
    store_->set(prefix_ + key, dump_json(value));
  }
  void erase(const std::string& key) { store_->deleteKey(prefix_ + key); }

  Json await(const std::string& key) {
    wait_until([&] { return store_->check({prefix_ + key}); }, false);
    return parse_json(store_->get_to_str(prefix_ + key), "a rank's message");
  }

  void barrier() {
    const std::int64_t everyone = ++barriers_ * info.size;
    store_->add(prefix_ + "barrier", 1);
    wait_until([&] { return store_->add(prefix_ + "barrier", 0) >= everyone; }, true);
  }

  /// Carries out a request on this rank's worker, with a barrier before each sample.
  Json carry_out(RemoteRunner& own, const Json& request) {
    if (request.at("op") != "sample") {
      return reply_of(own, request);
    }
    Json reply = {{"samples", Json::array()}};
    Json one = request;
    for (const Json& slot : request.at("slots")) {
      barrier();
      one["slots"] = Json::array({slot});
      // After a fault it keeps to the barriers, so that the others reach the end of the request.
      const Json part = reply.contains("error") ? Json(reply) : reply_of(own, one);
      if (part.contains("error")) {
        reply = part;
      } else {
        reply["samples"].push_back(part.at("samples").at(0));
      }
    }
    return reply;
  }

  const RankInfo info;

 private:
  c10::intrusive_ptr<c10d::Store> connect(bool serve) const {
    try {
      return c10::make_intrusive<c10d::TCPStore>(
          info.host, c10d::TCPStoreOptions{
                         .port = info.port,
                         .isServer = serve,
                         .waitWorkers = false,
                         .timeout = std::chrono::duration_cast<std::chrono::milliseconds>(timeout_),
                         .multiTenant = true,
                         .useLibUV = false});
    } catch (const c10::Error& error) {
      throw Error(fmt::format("rank {} cannot reach the store at {}:{}: {}", info.rank, info.host,
                              info.port, error.msg()));
    }
  }

  Json reply_of(RemoteRunner& own, const Json& request) {
    try {
      return own.exchange(request);
    } catch (const ProcessLost& lost) {
      // The others may be stuck in a collective with that worker, and would never ask.
      const std::string fault = fmt::format(
          "{}{}", lost.backend.empty() ? "" : fmt::format("on '{}', ", lost.backend), lost.what());
      store_->set(prefix_ + "fault", fmt::format("rank {}: {}", info.rank, fault));
      return {{"error", fault}};
    } catch (const InputError& error) {
      return {{"error", error.what()}, {"kind", "input"}};
    }
  }

  /// A barrier polls hard at first, so that the ranks leave it together.
  void wait_until(const std::function<bool()>& done, bool eager) const {
    const Seconds start = monotonic_now();
    try {
      while (!done()) {
        require_all_alive();
        const Seconds waited = monotonic_now() - start;
        std::this_thread::sleep_for(
            std::min(eager ? waited / 50 : Seconds(1e-4) + waited / 10, Seconds(0.02)));
      }
    } catch (const c10::Error& error) {
      throw Error(fmt::format("rank {} lost the store, so rank 0 or the launcher is dead: {}",
                              info.rank, error.msg()));
    }
  }

  /// Each rank listens for the next, and passes a death on to all.
  void watch(c10d::Store& store, const std::stop_token& stop) {
    const std::int64_t next = (info.rank + 1) % info.size;
    const auto beats_of = [&](std::int64_t rank, int added) {
      return store.add(fmt::format("{}alive/{}", prefix_, rank), added);
    };
    std::string fault;
    try {
      std::int64_t beats = 0;
      for (Seconds heard = monotonic_now(); fault.empty() && !stop.stop_requested();) {
        beats_of(info.rank, 1);
        if (const std::int64_t now = beats_of(next, 0); std::exchange(beats, now) != now) {
          heard = monotonic_now();
        }
        if (monotonic_now() - heard > (beats == 0 ? timeout_ : kSilence)) {
          store.set(
              prefix_ + "fault",
              fmt::format("rank {} is dead: {}", next,
                          beats == 0 ? "it never joined"
                                     : fmt::format("no sign of it for {:g} s", kSilence.count())));
        }
        if (store.check({prefix_ + "fault"})) {
          fault = store.get_to_str(prefix_ + "fault");
        }
        std::unique_lock lock(mutex_);
        std::condition_variable_any().wait_for(lock, stop, kBeatPeriod, [] { return false; });
      }
    } catch (const std::exception&) {
      fault = fmt::format("rank {} lost the store, so rank 0 or the launcher is dead", info.rank);
    }
    const std::scoped_lock lock(mutex_);
    fault_ = fault;
  }

  Seconds timeout_;
  std::string prefix_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::int64_t barriers_ = 0;
  mutable std::mutex mutex_;
  std::string fault_;
  std::jthread watcher_;
};

class RankGroup::Leader : public RemoteRunner {
 public:
  Leader(Link& link, RemoteRunner& own) : link_(link), own_(own) {}
  Leader(const Leader&) = delete;
  Leader& operator=(const Leader&) = delete;

  /// Waits for the others to leave, since this rank may be serving their store.
  ~Leader() override {
    try {
      link_.put(fmt::format("request/{}", requests_), {{"op", "end"}});
      if (in_step_) {
        gather({});
      }
    } catch (const std::exception&) {
      return;  // the fault that ended the run has been reported
    }
  }

  Json exchange(const Json& request) override {
    if (request.at("op") == "report") {
      return own_.exchange(request);  // one writer
    }
    in_step_ = false;
    link_.put(fmt::format("request/{}", requests_), request);
    const std::vector<Json> replies = gather(link_.carry_out(own_, request));
    in_step_ = true;
    return combine_replies(request, replies);
  }

 private:
  std::vector<Json> gather(Json own) {
    std::vector<Json> replies;
    replies.push_back(std::move(own));
    for (std::int64_t rank = 1; rank < link_.info.size; ++rank) {
      const std::string key = fmt::format("reply/{}/{}", requests_, rank);
      replies.push_back(link_.await(key));
      link_.erase(key);
    }
    link_.erase(fmt::format("request/{}", requests_++));
    return replies;
  }

  Link& link_;
  RemoteRunner& own_;
  std::int64_t requests_ = 0;
  bool in_step_ = true;
};

RankGroup::RankGroup(const RankInfo& info, Seconds timeout)
    : link_(std::make_unique<Link>(info, timeout)) {}

RankGroup::~RankGroup() = default;

void RankGroup::require_all_alive() const { link_->require_all_alive(); }

std::unique_ptr<Runner> RankGroup::lead(RemoteRunner& own) {
  return std::make_unique<Leader>(*link_, own);
}

void RankGroup::follow(RemoteRunner& own) {
  for (std::int64_t number = 0;; ++number) {
    const Json request = link_->await(fmt::format("request/{}", number));
    const bool last = request.at("op") == "end";
    link_->put(fmt::format("reply/{}/{}", number, link_->info.rank),
               last ? Json::object() : link_->carry_out(own, request));
    if (last) {
      return;
    }
  }
}

}  // namespace torchlap::detail
