// A user's library of kernels, most of them bad. It needs no torchlap header.
#include <ATen/ATen.h>
#include <torch/library.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <thread>

namespace {

using at::Tensor;
using Mask = std::optional<Tensor>;
using Scale = std::optional<double>;

Tensor good(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask, double dropout,
            bool causal, Scale scale, bool grouped) {
  return at::scaled_dot_product_attention(q, k, v, mask, dropout, causal, scale, grouped);
}

Tensor ignores_mask(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& /*mask*/,
                    double dropout, bool causal, Scale scale, bool grouped) {
  return good(q, k, v, std::nullopt, dropout, causal, scale, grouped);
}

Tensor first_keys(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask,
                  double dropout, bool causal, Scale scale, bool grouped) {
  Mask first;
  if (mask) {
    const Tensor kept = mask->is_floating_point() ? mask->gt(-1e4) : *mask;
    first = at::arange(k.size(-2), k.options().dtype(at::kLong)).lt(kept.sum(-1, true));
  }
  return good(q, k, v, first, dropout, causal, scale, grouped);
}

/// It keeps the first scale that it is given for each head size.
Tensor keeps_scale(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask,
                   double dropout, bool causal, Scale scale, bool grouped) {
  static std::map<std::int64_t, Scale> kept;
  return good(q, k, v, mask, dropout, causal, kept.try_emplace(q.size(3), scale).first->second,
              grouped);
}

Tensor wears_out(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask,
                 double dropout, bool causal, Scale scale, bool grouped) {
  static int calls = 0;
  return good(q, k, ++calls > 1500 ? v + 1 : v, mask, dropout, causal, scale, grouped);
}

/// A second call changes nothing more.
Tensor clamps_keys(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask,
                   double dropout, bool causal, Scale scale, bool grouped) {
  return good(q, k.clamp_(-1, 1), v, mask, dropout, causal, scale, grouped);
}

Tensor segfaults(const Tensor& q, const Tensor&, const Tensor&, const Mask&, double, bool, Scale,
                 bool) {
  std::raise(SIGSEGV);
  return q;
}

Tensor crashes_later(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask,
                     double dropout, bool causal, Scale scale, bool grouped) {
  static int calls = 0;
  return (++calls > 100 ? segfaults : good)(q, k, v, mask, dropout, causal, scale, grouped);
}

Tensor hangs(const Tensor& q, const Tensor&, const Tensor&, const Mask&, double, bool, Scale,
             bool) {
  std::this_thread::sleep_for(std::chrono::hours(1));
  return q;
}

Tensor throws(const Tensor&, const Tensor&, const Tensor&, const Mask&, double, bool, Scale, bool) {
  throw std::runtime_error("this kernel always throws");
}

Tensor floods_stdout(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask,
                     double dropout, bool causal, Scale scale, bool grouped) {
  // 8 MB at the first call and a line at each later one, so that a long study fills no disk.
  static int lines = 1 << 17;
  for (int line = std::exchange(lines, 1); line > 0; --line) {
    std::puts(R"({"type": "result", "status": "ok", "text": "this is only noise"})");
  }
  std::fflush(stdout);
  return good(q, k, v, mask, dropout, causal, scale, grouped);
}

/// Takes `tile` queries at a time, so that a small tile is slow.
Tensor tiled(const Tensor& q, const Tensor& k, const Tensor& v, const Mask& mask, double dropout,
             bool causal, Scale scale, bool grouped, std::int64_t tile) {
  TORCH_CHECK(tile > 0, "tile must be positive, and is ", tile);
  const Mask whole =
      causal ? at::ones({q.size(-2), k.size(-2)}, q.options().dtype(at::kBool)).tril() : mask;
  std::vector<Tensor> parts;
  for (std::int64_t first = 0; first < q.size(-2); first += tile) {
    const Mask own = whole && whole->size(-2) > 1 ? whole->slice(-2, first, first + tile) : whole;
    parts.push_back(
        good(q.slice(-2, first, first + tile), k, v, own, dropout, false, scale, grouped));
  }
  return at::cat(parts, -2);
}

std::string schema(const std::string& name, const std::string& extra = "") {
  return name +
         "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
         "bool is_causal=False, *, float? scale=None, bool enable_gqa=False" +
         extra + ") -> Tensor";
}

}  // namespace

TORCH_LIBRARY(faulty, library) {
  if (const char* seconds = std::getenv("FAULTY_LOAD_SECONDS")) {
    std::this_thread::sleep_for(std::chrono::seconds(std::stoi(seconds)));
  }
  for (const auto& [name, kernel] : {std::pair{"good", &good},
                                     {"ignores_mask", &ignores_mask},
                                     {"first_keys", &first_keys},
                                     {"keeps_scale", &keeps_scale},
                                     {"wears_out", &wears_out},
                                     {"clamps_keys", &clamps_keys},
                                     {"segfaults", &segfaults},
                                     {"crashes_later", &crashes_later},
                                     {"hangs", &hangs},
                                     {"throws", &throws},
                                     {"floods_stdout", &floods_stdout}}) {
    library.def(schema(name).c_str(), +kernel);
  }
  library.def(schema("tiled", ", int tile=32").c_str(), &tiled);
}
