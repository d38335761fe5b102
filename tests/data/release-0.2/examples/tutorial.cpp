// The program of docs/tutorial.md: a model of your own as a benchmark executable. Try --help.
#include <ATen/ATen.h>

#include <torchlap/torchlap.hpp>

namespace {

/// Stands for your model: one transformer block, which knows nothing of torchlap.
class Block {
 public:
  explicit Block(const at::TensorOptions& options)
      : qkv_((at::randn({192, 64}) / 8).to(options)),
        up_((at::randn({256, 64}) / 8).to(options)),
        down_((at::randn({64, 256}) / 16).to(options)) {}

  /// `x` is [batch, tokens, 64].
  at::Tensor forward(const at::Tensor& x, bool quick_gelu) const {
    const auto qkv = at::linear(x, qkv_).unflatten(2, {6, 32}).transpose(1, 2).chunk(3, 1);
    const at::Tensor attended = at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2]);
    const at::Tensor hidden = at::linear(x + attended.transpose(1, 2).flatten(2), up_);
    return at::linear(quick_gelu ? hidden * (1.702 * hidden).sigmoid() : at::gelu(hidden), down_);
  }

 private:
  at::Tensor qkv_;
  at::Tensor up_;
  at::Tensor down_;
};

torchlap::Study make_study(const torchlap::Options& options) {
  const auto on_device = at::device(options.device).dtype(options.dtype);
  at::manual_seed(options.seed);
  const Block block(on_device);
  const at::Tensor inputs = at::randn({1, 4096, 64}).to(on_device);

  const auto run = [=](const torchlap::Workload& workload, torchlap::Lap& lap) {
    const int tokens = workload.params.get<int>("tokens");
    lap.count("tokens", tokens);
    return block.forward(inputs.narrow(1, 0, tokens), workload.params.get("quick_gelu", false));
  };

  torchlap::Study study("block", options);
  study.pipeline(run).backends({"native", "math"}).workload("encode", {}, {{"tokens", 512}});
  return study;
}

}  // namespace

int main(int argc, char** argv) { return torchlap::main(argc, argv, make_study); }
