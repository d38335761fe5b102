// A benchmark executable with a pipeline and backends of its own. Try --help.
#include <ATen/ATen.h>

#include <torchlap/torchlap.hpp>

namespace {

class MlpTrial : public torchlap::Trial {
 public:
  MlpTrial(at::Tensor weight, at::Tensor input, bool in_place)
      : weight_(std::move(weight)), input_(std::move(input)), in_place_(in_place) {}

  torchlap::Outputs run(torchlap::Lap& lap) override {
    lap.count("rows", static_cast<double>(input_.size(0)));
    at::Tensor hidden;
    {
      const auto stage = lap.stage("project");
      hidden = at::linear(input_, weight_);
    }
    const auto stage = lap.stage("activate");
    return {{"hidden", in_place_ ? hidden.relu_() : hidden.relu()}};
  }

 private:
  at::Tensor weight_;
  at::Tensor input_;
  bool in_place_;
};

class Mlp : public torchlap::Pipeline {
 public:
  void load(const torchlap::LoadContext& context) override {
    weight_ = at::arange(2048 * 64).sin().view({2048, 64}).to(context.device, context.dtype);
  }

  std::unique_ptr<torchlap::Trial> bind(const torchlap::Cell& cell) override {
    const torchlap::Params& params = cell.workload.params;
    const auto input = cell.shared<at::Tensor>(
        [&] { return at::randn({params.get<int>("rows"), 64}).to(weight_.options()); });
    return std::make_unique<MlpTrial>(weight_, *input, params.get("in_place", false));
  }

 private:
  at::Tensor weight_;
};

torchlap::Study make_study(const torchlap::Options& options) {
  const auto inference_mode = [](const torchlap::OverrideContext&) {
    return std::make_shared<c10::InferenceMode>();
  };
  torchlap::Study study("mlp", options);
  study.pipeline(std::make_shared<Mlp>())
      .define({.name = "in_place", .params = {{"in_place", true}}})
      .define({.name = "inference", .overrides = {inference_mode}})
      .backends({"default", "in_place", "in_place+inference"})
      .workload("small", {}, {{"rows", 4}})
      .workload("large", {}, {{"rows", 512}});
  return study;
}

}  // namespace

int main(int argc, char** argv) { return torchlap::main(argc, argv, make_study); }
