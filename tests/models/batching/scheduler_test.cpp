#include "models/batching/scheduler.hpp"

#include <map>
#include <random>

#include "models/batching/latency.hpp"
#include "support/catch.hpp"
#include "torchlap/core/error.hpp"

using namespace torchlap;
using namespace torchlap::models;

namespace {

/// Stands for the engine. A slot holds a hash of the tokens up to its own, as real keys depend on
/// them all, so a sequence that reads a stale or foreign slot is found out.
class SimulatedEngine {
 public:
  explicit SimulatedEngine(const SchedulerOptions& options)
      : scheduler(options), options_(options), slots_(options.blocks * options.block_size) {}

  void step(std::mt19937_64& random) {
    const Schedule schedule = scheduler.schedule();
    std::int64_t tokens = 0;
    for (const auto& [from, to] : schedule.copies) {
      std::copy_n(&slots_[from * options_.block_size], options_.block_size,
                  &slots_[to * options_.block_size]);
    }
    for (const Chunk& chunk : schedule.chunks) {
      tokens += chunk.size();
      visit(chunk, [&](std::int64_t position, std::uint64_t& slot, std::uint64_t hash) {
        slot = position >= chunk.start ? hash : slot;
      });
    }
    bool intact = true;
    std::vector<Scheduler::Drawn> drawn;
    for (const Chunk& chunk : schedule.chunks) {
      visit(chunk, [&](std::int64_t, std::uint64_t& slot, std::uint64_t hash) {
        intact = intact && slot == hash;
      });
      for (std::int64_t fork = 0; fork < chunk.draws(); ++fork) {
        drawn.push_back({static_cast<std::int64_t>(random() % 2), false});
        ++generated[chunk.sequence->id + fork];
      }
    }
    REQUIRE((intact && tokens > 0 && tokens <= options_.batch_tokens));
    scheduler.advance(schedule, drawn);
  }

  Scheduler scheduler;
  std::map<std::int64_t, std::int64_t> generated;

 private:
  void visit(const Chunk& chunk,
             const std::function<void(std::int64_t, std::uint64_t&, std::uint64_t)>& each) {
    std::uint64_t hash = 1;
    for (std::int64_t position = 0; position < chunk.end; ++position) {
      hash = hash * 1'000'003 + chunk.sequence->tokens[position] + 1;
      const std::int64_t block = chunk.sequence->blocks.at(position / options_.block_size);
      each(position, slots_[block * options_.block_size + position % options_.block_size], hash);
    }
  }

  SchedulerOptions options_;
  std::vector<std::uint64_t> slots_;
};

}  // namespace

TEST_CASE("under any traffic, every sequence reads its own keys, ends, and frees its blocks") {
  SchedulerCounts total;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    const auto up_to = [&](std::int64_t most) {
      return 1 + static_cast<std::int64_t>(random() % most);
    };
    const SchedulerOptions options{up_to(12) + 1, up_to(5), up_to(24), seed % 4 != 0};
    const std::int64_t capacity = options.blocks * options.block_size;
    SimulatedEngine engine(options);
    std::map<std::int64_t, std::int64_t> wanted;
    std::int64_t steps_allowed = 0;
    for (int request = 0; request < 12; ++request) {
      Tokens prompt(up_to(capacity));
      std::ranges::generate(prompt, [&] { return up_to(8) == 1 ? 1 : 0; });
      const std::int64_t output = up_to(capacity + 1 - std::ssize(prompt));
      const std::int64_t returns = up_to(3);
      engine.scheduler.add(std::ssize(wanted), prompt, output, returns - 1);
      for (std::int64_t fork = 0; fork < returns; ++fork) {
        wanted.emplace(std::ssize(wanted), output);
        steps_allowed += std::ssize(prompt) + output;  // the oldest advances at every step
      }
      for (std::int64_t pause = up_to(4); pause > 1 && !engine.scheduler.idle(); --pause) {
        engine.step(random);
      }
    }
    while (!engine.scheduler.idle() && engine.scheduler.counts().steps < steps_allowed) {
      engine.step(random);
    }
    REQUIRE(engine.generated == wanted);
    REQUIRE(engine.scheduler.pool().free() == options.blocks);
    total.evictions += engine.scheduler.counts().evictions;
    total.shared_tokens += engine.scheduler.counts().shared_tokens;
  }
  CHECK(total.evictions > 1000);
  CHECK(total.shared_tokens > 1000);
}

TEST_CASE("a request larger than the whole pool is refused") {
  Scheduler scheduler({.blocks = 2, .block_size = 4});
  CHECK_THROWS_AS(scheduler.add(0, Tokens(6), 4, 0), InputError);
  CHECK(scheduler.idle());
  CHECK_NOTHROW(scheduler.add(0, Tokens(6), 3, 0));
}

TEST_CASE("forks and equal prompts hold the prompt's full blocks once") {
  std::mt19937_64 random(0);
  SimulatedEngine engine({.blocks = 64, .block_size = 4});
  engine.scheduler.add(0, Tokens(18), 2, 3);
  engine.scheduler.add(4, Tokens(18), 2, 0);
  while (!engine.scheduler.idle()) {
    engine.step(random);
  }
  CHECK(engine.scheduler.counts().peak_blocks == 4 + 5);
  CHECK(engine.scheduler.counts().shared_tokens == 16);
}

TEST_CASE("latencies count from arrival, and goodput needs every limit") {
  const std::vector<Timeline> timelines{{Seconds(0), {Seconds(1), Seconds(2), Seconds(5)}},
                                        {Seconds(1), {Seconds(4)}},
                                        {Seconds(2), {Seconds(4), Seconds(10)}}};
  const auto metrics = latency_metrics(timelines, 1, {.ttft = Seconds(2.5), .tpot = Seconds(3)});
  CHECK(metrics.at("ttft_p50").value == 2);
  CHECK(metrics.at("tpot_p50").value == 4);
  CHECK(metrics.at("itl_p50").value == 3);
  CHECK(metrics.at("goodput").value == Approx(0.1));
  CHECK_FALSE(metrics.contains("ttft_p90"));
}
