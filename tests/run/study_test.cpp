#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "core/files.hpp"
#include "core/json.hpp"
#include "support/catch.hpp"
#include "support/warnings.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::testing {
namespace {

Study quick_study() { return Study("test", {.rounds = 2, .console = false}); }

at::Tensor heads() { return at::arange(2 * 2 * 8 * 16).sin().view({2, 2, 8, 16}); }

TEST_CASE("a cell's fault is its own status, and the rest go on") {
  Study study = quick_study();
  study
      .backends({"default", "mode=rounding", "mode=wrong", "mode=nan", "mode=shape", "mode=throw",
                 "mode=skip", "mdoe=typo", "math", "native", "env.TORCHLAP_TEST=1"})
      .pipeline([](const Workload& workload) {
        const std::string mode = workload.params.get("mode", "");
        if (mode == "throw") {
          at::mm(at::ones({2, 3}), at::ones({2, 3}));
        }
        if (mode == "skip") {
          throw Unsupported("not here");
        }
        return at::full({mode == "shape" ? 3 : 4}, mode == "wrong"      ? 1.01
                                                   : mode == "nan"      ? NAN
                                                   : mode == "rounding" ? 1.000001
                                                                        : 1.0);
      });
  const Results results = study.run();
  std::vector<std::string_view> statuses(results.cells.size());
  std::ranges::transform(results.cells, statuses.begin(),
                         [](const CellResult& cell) { return to_string(cell.status); });
  CHECK(statuses == std::vector<std::string_view>{"ok", "ok", "wrong", "wrong", "wrong", "failed",
                                                  "skipped", "unused", "unused", "ok", "skipped"});
  CHECK(results.comparisons.size() == 2);
  CHECK(results.cells[2].samples_s.empty());
  CHECK_THAT(results.cells[5].reason, ContainsSubstring("2x3") && !ContainsSubstring("frame #"));
  CHECK_THAT(results.cells[7].reason, ContainsSubstring("'mdoe'"));
  CHECK_THAT(results.cells[10].reason, ContainsSubstring("--isolate backend"));
  CHECK(results.exit_status() == 1);
}

TEST_CASE("a kernel is held against the reference, though the output hides its fault") {
  const attention::Kernel unmasked{
      .name = "unmasked", .plan = [](const attention::Problem&) -> attention::Attend {
        return [](const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
          return at::scaled_dot_product_attention(q, k, v);
        };
      }};
  const at::Tensor x = heads();
  Study study = quick_study();
  study.backends({"native", "flash_varlen"})
      .backend({.name = "unmasked", .attention = unmasked})
      .workload("single", {}, {{"valid", 8}})
      .workload("batch", {}, {{"valid", 5}})
      .pipeline([&](const Workload& workload) {
        const at::Tensor mask =
            at::arange(8).lt(workload.params.get<int>("valid")).view({1, 1, 1, 8});
        return 1 + 1e-6 * at::scaled_dot_product_attention(x, x, x, mask);
      });
  const Results results = study.run();
  CHECK(results.cell("single", "unmasked").status == Status::ok);
  CHECK(results.cell("batch", "unmasked").status == Status::wrong);
  CHECK(results.cell("batch", "flash_varlen").status == Status::ok);
  CHECK_THROWS_AS(results.comparison("batch", "unmasked"), Error);
  CHECK(results.cell("batch", "native").notes.contains("kernel"));
  CHECK(results.cell("batch", "native").metrics.contains("attention_share"));
}

TEST_CASE("a baseline that reuses its buffer, or draws random numbers, is still a fair baseline") {
  const at::Tensor buffer = at::zeros({4});
  const Results results = quick_study()
                              .backends({"offset=0", "offset=0", "offset=1"})
                              .pipeline([&](const Workload& workload, Lap& lap) {
                                return buffer.copy_(at::rand({4}) + at::rand({4}, lap.generator()) +
                                                    workload.params.get<int>("offset"));
                              })
                              .run();
  CHECK(results.cell("default", "offset=0#2").status == Status::ok);
  CHECK(results.cell("default", "offset=1").status == Status::wrong);
}

TEST_CASE("whatever a lambda returns is compared, and the check can be replaced or turned off") {
  Study study = quick_study();
  study.backends({"word=cat", "word=cot"}).pipeline([](const Workload& workload) {
    return std::tuple(std::vector{1, 2}, c10::IValue(at::ones({2})),
                      std::vector{workload.params.get<std::string>("word")});
  });
  CHECK_THAT(study.run().cells[1].reason, ContainsSubstring("output.2.0"));
  study.options().check = false;
  CHECK(study.run().exit_status() == 0);
  study.options().check = true;
  CHECK(study.check([](const CheckContext&) { return std::nullopt; }).run().exit_status() == 0);
}

struct Counts {
  int loads = 0;
  int inputs = 0;
  int stale_runs = 0;
};

class Stateful : public Pipeline {
 public:
  explicit Stateful(Counts& counts) : counts_(counts) {}
  void load(const LoadContext& /*context*/) override { ++counts_.loads; }
  std::unique_ptr<Trial> bind(const Cell& cell) override {
    return std::make_unique<Once>(counts_, *cell.shared<at::Tensor>([&] {
      ++counts_.inputs;
      return at::ones({1000});
    }));
  }

 private:
  struct Once : Trial {
    Once(Counts& all, at::Tensor shared) : counts(all), input(std::move(shared)) {}
    void reset() override { used = false; }
    Outputs run(Lap& /*lap*/) override {
      counts.stale_runs += std::exchange(used, true) ? 1 : 0;
      return {{"sum", at::add(at::add(input, input), input)}};
    }
    Counts& counts;
    at::Tensor input;
    bool used = false;
  };

  Counts& counts_;
};

TEST_CASE("a pipeline is loaded once, shares its inputs, and is reset before every call") {
  Counts counts;
  const Results results = quick_study()
                              .pipeline(std::make_shared<Stateful>(counts))
                              .backends({"default", "default"})
                              .workload("a")
                              .workload("b")
                              .run();
  CHECK(counts.loads == 1);
  CHECK(counts.inputs == 2);
  CHECK(counts.stale_runs == 0);
  for (const CellResult& cell : results.cells) {
    CHECK(cell.metric("calls_per_sample") == 1);
    CHECK(cell.metric("dispatch_count") == 2);
    CHECK(cell.metric("peak_memory_bytes") == 3 * 4000);
    CHECK(cell.metrics.contains("cold_time"));
  }
}

TEST_CASE("a cell's memory holds the shared variant that it uses, whoever made it") {
  struct Sized : Pipeline {
    struct Idle : Trial {
      Outputs run(Lap& /*lap*/) override { return {}; }
    };
    std::unique_ptr<Trial> bind(const Cell& cell) override {
      const int size = cell.workload.params.get<int>("size");
      cell.shared<at::Tensor>([&] { return at::ones({size}); }, std::to_string(size));
      return std::make_unique<Idle>();
    }
  };
  const Results results = quick_study()
                              .pipeline(std::make_shared<Sized>())
                              .backends({"size=100", "size=200", "size=100"})
                              .run();
  CHECK(results.cells[1].metric("peak_memory_bytes") == 800);
  CHECK(results.cells[2].metric("peak_memory_bytes") == 400);
}

TEST_CASE("a study leaves threads, the random state and overrides as it found them") {
  const int threads = at::get_num_threads();
  at::manual_seed(3);
  const at::Tensor expected = at::rand({2});
  at::manual_seed(3);
  const auto no_grad = [](const OverrideContext&) { return std::make_shared<at::NoGradGuard>(); };
  Study study("test", {.threads = threads + 1, .rounds = 1, .console = false});
  study.backends({"default"})
      .backend({.name = "no_grad", .overrides = {no_grad}})
      .pipeline([](const Workload&) { return at::GradMode::is_enabled(); });
  const Results results = study.run();
  CHECK(results.cells[1].status == Status::wrong);
  CHECK(results.environment.get<int>("threads") == threads + 1);
  CHECK(at::get_num_threads() == threads);
  CHECK(at::GradMode::is_enabled());
  CHECK(at::rand({2}).equal(expected));
}

/// Time is what the pipeline says it is.
class StatedTimer : public Timer {
 public:
  explicit StatedTimer(const double& seconds) : seconds_(seconds) {}
  Timing measure(const Body& body, std::int64_t calls) override {
    body();
    return {Seconds(seconds_ * static_cast<double>(calls))};
  }

 private:
  const double& seconds_;
};

TEST_CASE("the fastest configuration that is right is named, and timed afresh") {
  double seconds = 0;
  Study study("test",
              {.timer = [&](const TimerContext&) { return std::make_unique<StatedTimer>(seconds); },
               .rounds = 3,
               .console = false});
  study.backends({"tile=64", "tile=8|16|32"}).pipeline([&](const Workload& workload) {
    seconds = workload.params.get<double>("tile");
    return seconds == 8 ? 0 : 1;
  });
  const Results results = study.run();
  const CellResult& tuned = results.cells[1];
  CHECK(tuned.notes.at("configuration") == "tile=16");
  CHECK(tuned.samples_s == std::vector<double>{16, 16, 16});
  CHECK(mentions(tuned.warnings, "tile=8 was left out as wrong"));
  CHECK(results.comparisons.at(0).speedup == Approx(4));
}

TEST_CASE("a pipeline can say that a backend took effect") {
  const bool says_so = GENERATE(true, false);
  const Results results = Study("own", {.rounds = 1, .console = false})
                              .pipeline([&](const Workload&, Lap& lap) {
                                if (says_so) {
                                  lap.backend_took_effect();
                                }
                              })
                              .backends({"math"})
                              .run();
  CHECK(results.cells[0].status == (says_so ? Status::ok : Status::unused));
}

TEST_CASE("a trial can wrap another, which is reset or batched as if it ran alone") {
  struct Plain : Trial {
    Outputs run(Lap& /*lap*/) override { return {}; }
  };
  struct Resetting : Trial {
    Outputs run(Lap& /*lap*/) override {
      if (!std::exchange(fresh, false)) {
        throw Error("it was not reset");
      }
      return {};
    }
    void reset() override {
      Trial::reset();
      fresh = true;
    }
    bool fresh = false;
  };
  struct Wrapper : Trial {
    Outputs run(Lap& lap) override {
      ++*runs;
      return inner->run(lap);
    }
    void reset() override {
      ++*resets;
      inner->reset();
    }
    bool needs_reset() const override { return inner->needs_reset(); }
    std::unique_ptr<Trial> inner;
    std::int64_t* runs = nullptr;
    std::int64_t* resets = nullptr;
  };
  struct Wrapping : Pipeline {
    std::unique_ptr<Trial> bind(const Cell& /*cell*/) override {
      auto wrapper = std::make_unique<Wrapper>();
      wrapper->inner = resetting ? std::unique_ptr<Trial>(std::make_unique<Resetting>())
                                 : std::make_unique<Plain>();
      wrapper->runs = &runs;
      wrapper->resets = &resets;
      return wrapper;
    }
    bool resetting = false;
    std::int64_t runs = 0;
    std::int64_t resets = 0;
  };
  const auto pipeline = std::make_shared<Wrapping>();
  pipeline->resetting = GENERATE(true, false);
  CHECK(Study("wrapped", {.rounds = 2, .console = false}).pipeline(pipeline).run().exit_status() ==
        0);
  CHECK((pipeline->resets == pipeline->runs) == pipeline->resetting);
}

TEST_CASE("attention calls are captured as cases, and a trace holds the stages") {
  const detail::TemporaryFolder folder;
  const at::Tensor x = heads();
  const at::Tensor mask = at::arange(8).lt(at::tensor({8, 5}).view({2, 1, 1, 1}));
  Study study("test", {.rounds = 1,
                       .capture_cases = folder.path() / "cases.txt",
                       .trace_folder = folder.path(),
                       .console = false});
  study.pipeline([&](const Workload&, Lap& lap) {
    const auto stage = lap.stage("my_stage");
    at::scaled_dot_product_attention(x, x, x, {}, 0, true);
    at::scaled_dot_product_attention(x, x, x, {}, 0, true);
    return at::scaled_dot_product_attention(x.narrow(2, 0, 1), x, x, mask);
  });
  REQUIRE(study.run().exit_status() == 0);
  CHECK(detail::read_text(folder.path() / "cases.txt") ==
        "attention batch=2 heads=2 q=8 kv=8 dim=16 causal=top_left dtype=fp32\n"
        "attention batch=2 heads=2 q=1 kv=8 dim=16 dtype=fp32 lengths=8:5\n");
  const detail::Json trace = detail::read_json(folder.path() / "default.default.json");
  CHECK(std::ranges::any_of(trace.at("traceEvents"), [](const detail::Json& event) {
    return event.value("name", "") == "my_stage";
  }));
  CHECK_THAT(detail::read_text(folder.path() / "default.default.md"), ContainsSubstring("flash"));
}

TEST_CASE("a stop token leaves the rest pending") {
  std::stop_source stop;
  Study study("test", {.rounds = 1, .stop = stop.get_token(), .console = false});
  const Results results = study.workload("a")
                              .workload("b")
                              .pipeline([&](const Workload& workload) {
                                if (workload.name == "b") {
                                  stop.request_stop();
                                }
                              })
                              .run();
  CHECK(results.cells[0].status == Status::ok);
  CHECK(results.cells[1].status == Status::pending);
  CHECK_FALSE(results.complete);
}

TEST_CASE("a study that cannot run says why") {
  const auto nothing = [](const Workload&) {};
  CHECK_THROWS_WITH(quick_study().run(), ContainsSubstring("no pipeline"));
  CHECK_THROWS_WITH(quick_study().pipeline(nothing).backends({"flsah"}).run(),
                    ContainsSubstring("'flsah'") && ContainsSubstring("flash_varlen"));
  CHECK_THROWS_WITH(quick_study().pipeline(nothing).workload("a").workload("a").run(),
                    ContainsSubstring("two workloads"));
  CHECK_THROWS_WITH(Study("test", {.require = {"math"}}).pipeline(nothing).run(),
                    ContainsSubstring("not among"));
  CHECK_THROWS_AS(parse_device("cuda:99"), InputError);
  CHECK_THROWS_AS(parse_device("gpu"), InputError);
  CHECK_THROWS_AS(parse_backend("a=1|2|3|4|5|6|7+b=1|2|3|4|5|6|7+c=1|2|3|4|5|6|7"), InputError);
}

TEST_CASE("backends compose, and the later part holds") {
  const Backend backend = parse_backend("math+kv_cache=off+tile=1|2+flash+env.A=b+tile=4");
  CHECK(backend.attention->name == "flash");
  CHECK(backend.params.to_string() == "kv_cache=off tile=4");
  CHECK(backend.configurations.empty());
  CHECK(backend.environment.at("A") == "b");
}

}  // namespace
}  // namespace torchlap::testing
