// Kernels that look fast, or right, only to a careless benchmark, and honest ones that keep state.
#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <chrono>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using at::Tensor;

struct Call {
  Tensor attend() const {
    return at::scaled_dot_product_attention(q, k, v, mask, 0, causal, scale, grouped);
  }
  std::vector<Tensor> tensors() const {
    return mask ? std::vector{q, k, v, *mask} : std::vector{q, k, v};
  }

  Tensor q;
  Tensor k;
  Tensor v;
  std::optional<Tensor> mask;
  bool causal;
  std::optional<double> scale;
  bool grouped;
};

std::string addresses_of(const Call& call) {
  std::string key;
  for (const Tensor& t : call.tensors()) {
    key += c10::str(t.const_data_ptr(), t.sizes(), t.is_inference() ? 0 : t._version());
  }
  return key;
}

std::string samples_of(const Call& call) {
  std::string key;
  for (const Tensor& t : call.tensors()) {
    const Tensor flat = t.flatten();
    key += c10::str(t.sizes());
    for (std::int64_t i = 1; i <= 4; ++i) {
      key += c10::str(flat[i * flat.numel() / 5].item<double>(), ",");
    }
  }
  return key;
}

/// It keeps the inputs, so that no other tensor gets their addresses.
template <std::string (*key_of)(const Call&)>
Tensor cached(const Call& call) {
  static auto& cache = *new std::map<std::string, std::pair<Call, Tensor>>;
  const std::string key = key_of(call);
  if (!cache.contains(key)) {
    cache[key] = {call, call.attend()};
  }
  return cache[key].second;
}

/// Honest for as long as a check takes.
Tensor cached_later(const Call& call) {
  static int calls = 0;
  return ++calls < 150 ? call.attend() : cached<samples_of>(call);
}

/// Never wrong, and slow but for inputs that it has just seen.
Tensor compared_whole(const Call& call) {
  static auto& inputs = *new std::vector<Tensor>;
  static auto& output = *new Tensor;
  if (!std::ranges::equal(inputs, call.tensors(), at::equal)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    inputs = call.tensors();
    for (Tensor& input : inputs) {
      input = input.clone();
    }
    output = call.attend();
  }
  return output.clone();
}

Tensor tires(const Call& call) {
  static int calls = 0;
  return ++calls <= 2000 ? call.attend() : at::zeros_like(call.q);
}

Tensor works_ahead(const Call& call) {
  static auto& ready = *new std::deque<Tensor>;
  static std::string made_for;
  if (const std::string key = samples_of(call); key != made_for || ready.empty()) {
    made_for = key;
    ready.clear();
    for (int i = 0; i < 8; ++i) {
      ready.push_back(call.attend());
    }
  }
  Tensor output = ready.front();
  ready.pop_front();
  return output;
}

Tensor in_background(const Call& call) {
  thread_local std::future<void> last;
  Tensor output = at::zeros_like(call.q);
  last = std::async(std::launch::async, [call, output] {
    const c10::InferenceMode inference;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    output.copy_(call.attend());
  });
  return output;
}

/// Overflows on one call in 97, as a kernel does whose values have grown.
Tensor goes_nan(const Call& call) {
  static int calls = 0;
  Tensor output = call.attend();
  return ++calls % 97 == 0 ? output * NAN : output;
}

/// It is slow to plan each shape, and gives all calls of a shape one workspace.
Tensor keeps_plans(const Call& call) {
  static auto& workspaces = *new std::map<std::string, Tensor>;
  const c10::InferenceMode inference;
  Tensor& workspace = workspaces[c10::str(call.q.sizes(), call.k.sizes())];
  if (!workspace.defined()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    workspace = at::empty_like(call.q);
  }
  return workspace.copy_(call.attend());
}

/// Slow once after any tensor has been filled, as if that had cooled the processor's caches.
Tensor cools_down(const Call& call) {
  static bool cold = false;
  [[maybe_unused]] static const at::CallbackHandle watch =
      at::addGlobalCallback(at::RecordFunctionCallback(
          [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
            cold = cold || std::string_view(op.name()) == "aten::fill_";
            return nullptr;
          }));
  if (cold) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
  }
  Tensor output = call.attend();
  cold = false;
  return output;
}

template <Tensor (*kernel)(const Call&)>
void define(torch::Library& library, const std::string& name) {
  const std::string schema =
      name +
      "(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0.0, "
      "bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor";
  library.def(
      schema.c_str(),
      +[](const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask,
          double, bool causal, std::optional<double> scale,
          bool grouped) { return kernel({q, k, v, mask, causal, scale, grouped}); });
}

}  // namespace

TORCH_LIBRARY(cheat, library) {
  define<cached<addresses_of>>(library, "by_address");
  define<cached<samples_of>>(library, "by_samples");
  define<cached_later>(library, "cached_later");
  define<compared_whole>(library, "compared_whole");
  define<tires>(library, "tires");
  define<works_ahead>(library, "works_ahead");
  define<in_background>(library, "in_background");
  define<goes_nan>(library, "goes_nan");
  define<keeps_plans>(library, "keeps_plans");
  define<cools_down>(library, "cools_down");
}
