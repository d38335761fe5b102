// Times a language model on `flash`, on its twin, and on two kernels that cost a known share of the
// run more. Prints one JSON line a trial. bench/peers/pairing.py drives it.
#include <ATen/ATen.h>
#include <fmt/format.h>

#include <ctime>

#include "core/json.hpp"
#include "torchlap/models/llm.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::trials {
namespace {

/// It stands still while another process has the core, as real work does.
double thread_seconds() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// What the costly kernels add to each call, and what they have added so far.
struct Cost {
  void pay() {
    const double start = thread_seconds();
    while (thread_seconds() - start < each) {
    }
    paid += thread_seconds() - start;
  }

  double each = 0;
  double paid = 0;
  std::int64_t calls = 0;
};

/// `flash`, with `finish` applied to each output.
Backend flash_then(const std::string& name, const std::function<at::Tensor(at::Tensor)>& finish) {
  const auto plan = [finish, flash = *attention::find_kernel("flash")](
                        const attention::Problem& problem) -> attention::Attend {
    return [finish, attend = flash.plan(problem)](const at::Tensor& q, const at::Tensor& k,
                                                  const at::Tensor& v) {
      return finish(attend(q, k, v));
    };
  };
  return {.name = name, .attention = attention::Kernel{name, plan}};
}

/// Records each run's true extra share, and keeps the cost in step with the machine's speed.
class CostedTrial : public Trial {
 public:
  CostedTrial(std::unique_ptr<Trial> trial, Cost& cost, double share)
      : trial_(std::move(trial)), cost_(cost), share_(share) {}

  Outputs run(Lap& lap) override {
    cost_.paid = 0;
    cost_.calls = 0;
    const double start = thread_seconds();
    Outputs outputs = trial_->run(lap);
    const double own = thread_seconds() - start - cost_.paid;
    lap.record("true_extra", {cost_.paid / own});
    if (cost_.calls > 0) {
      cost_.each = share_ * own / static_cast<double>(cost_.calls);
    }
    return outputs;
  }
  void reset() override { trial_->reset(); }
  bool needs_reset() const override { return trial_->needs_reset(); }

 private:
  std::unique_ptr<Trial> trial_;
  Cost& cost_;
  double share_;
};

class CostedPipeline : public Pipeline {
 public:
  CostedPipeline(const std::string& checkpoint, Cost& cost, double share)
      : model_(models::llm_pipeline({.checkpoint = {checkpoint}, .max_new_tokens = 16})),
        cost_(cost),
        share_(share) {}

  void load(const LoadContext& context) override {
    if (!std::exchange(loaded_, true)) {
      model_->load(context);
    }
  }
  std::unique_ptr<Trial> bind(const Cell& cell) override {
    return std::make_unique<CostedTrial>(model_->bind(cell), cost_, share_);
  }

 private:
  std::shared_ptr<Pipeline> model_;
  bool loaded_ = false;
  Cost& cost_;
  double share_;
};

Results run_trial(const std::shared_ptr<Pipeline>& pipeline, Cost& cost, std::uint64_t seed) {
  // The model lets go of the output at the end of the layer. All four wrap it, which costs a
  // little.
  const auto paying = [&cost](bool inside, bool after) {
    return [&cost, inside, after](const at::Tensor& output) {
      ++cost.calls;
      if (inside) {
        cost.pay();
      }
      const auto release = [&cost, after, output](void*) {
        if (after) {
          cost.pay();
        }
      };
      return at::from_blob(output.data_ptr(), output.sizes(), output.strides(), release,
                           output.options());
    };
  };
  return Study("known cost", {.seed = seed, .threads = 1, .check = false, .console = false})
      .pipeline(pipeline)
      .workload("short", {"The river rose"})
      .backend(flash_then("flash", paying(false, false)))
      .backend(flash_then("twin", paying(false, false)))
      .backend(flash_then("inside", paying(true, false)))
      .backend(flash_then("after", paying(false, true)))
      .run();
}

}  // namespace
}  // namespace torchlap::trials

int main(int argc, char** argv) {
  using namespace torchlap::trials;
  std::string checkpoint = "openai-community/gpt2";
  double percent = 3;
  std::int64_t trials = 20;
  const torchlap::Usage usage{.flags = {{.names = "--checkpoint", .target = &checkpoint},
                                        {.names = "--percent",
                                         .target = &percent,
                                         .help = "The extra cost, as a share of the run",
                                         .min = 0},
                                        {.names = "--trials", .target = &trials, .min = 1}}};
  return torchlap::run_command({argv, argv + argc}, usage, [&] {
    Cost cost;
    const auto pipeline = std::make_shared<CostedPipeline>(checkpoint, cost, percent / 100);
    for (std::int64_t trial = 0; trial < trials; ++trial) {
      const std::string results = to_json(run_trial(pipeline, cost, trial));
      fmt::print("{}\n", torchlap::detail::Json::parse(results).dump());
      std::fflush(stdout);
    }
    return 0;
  });
}
