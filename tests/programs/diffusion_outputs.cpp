// Runs the diffusion pipeline on the CPU backends, and writes each cell's outputs as raw fp32.
// Usage: diffusion_outputs MODEL DTYPE NEGATIVE_PROMPT PROMPT...
#include <fmt/format.h>

#include "core/files.hpp"
#include "torchlap/models/diffusion.hpp"
#include "torchlap/run/study.hpp"
#include "torchlap/timing/device.hpp"

namespace {

class DumpingTrial : public torchlap::Trial {
 public:
  explicit DumpingTrial(std::unique_ptr<Trial> inner) : inner_(std::move(inner)) {}

  torchlap::Outputs run(torchlap::Lap& lap) override { return inner_->run(lap); }

  void probe(const torchlap::ProbeContext& context) override {
    for (const auto& [name, tensor] : context.outputs) {
      const at::Tensor values = tensor.to(at::kFloat).contiguous();
      torchlap::detail::write_file(
          fmt::format("dump/{}.{}.{}", context.result.workload, context.result.backend, name),
          {static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
    }
  }

 private:
  std::unique_ptr<Trial> inner_;
};

class DumpingPipeline : public torchlap::Pipeline {
 public:
  explicit DumpingPipeline(const std::string& model)
      : inner_(torchlap::models::diffusion_pipeline({.model = model})) {}

  void load(const torchlap::LoadContext& context) override { inner_->load(context); }

  std::unique_ptr<torchlap::Trial> bind(const torchlap::Cell& cell) override {
    return std::make_unique<DumpingTrial>(inner_->bind(cell));
  }

 private:
  std::shared_ptr<Pipeline> inner_;
};

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> prompts(argv + 4, argv + argc);
  // An odd number of tokens each way, and not a square: both show a fault in the positions.
  const torchlap::Params plain{{"width", 80}, {"height", 48}, {"steps", 3}};
  torchlap::Params guided = plain;
  guided.set("negative_prompt", std::string(argv[3])).set("cfg_scale", 3.0);

  torchlap::Study study(
      "outputs", {.dtype = torchlap::parse_dtype(argv[2]), .seed = 7, .threads = 1, .rounds = 1});
  study.pipeline(std::make_shared<DumpingPipeline>(argv[1]))
      .backends({"native", "flash_varlen"})
      .workload("single", {prompts.front()}, plain)
      .workload("batch", prompts, plain)
      .workload("single_cfg", {prompts.front()}, guided)
      .workload("batch_cfg", prompts, guided);
  return study.run().exit_status();
}
