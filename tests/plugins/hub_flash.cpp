// Stands in for the Hub's builds of FlashAttention 2 and 3: their operators' schemas, on the CPU.
// A test copies it into a repository's layout, under the name of one of the namespaces.
#include <torch/library.h>

#include "support/flash_stand_in.hpp"

namespace {

void forward(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const stand_in::Arguments call(handle, stack);
  TORCH_CHECK(
      std::getenv("HUB_FLASH_NEEDS_TABLE") == nullptr || stand_in::BlockTable(call).is_given(),
      "there is no block table");
  call.finish(stand_in::flash(call, {"softmax_scale", "cu_seqlens_", "max_seqlen_"}));
}

void define(torch::Library& library, const std::string& schema) {
  library.def(schema.c_str());
  library.impl(schema.substr(0, schema.find('(')).c_str(),
               torch::dispatch(c10::DispatchKey::CPU,
                               torch::CppFunction::makeFromBoxedFunction<&forward>()));
}

}  // namespace

// A real build is also a Python extension, so it refers to a function that is not in this process.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void* PyModule_Create2(void* definition, int version);
extern "C" __attribute__((visibility("default"))) void* PyInit_hub_flash() {
  return PyModule_Create2(nullptr, 3);
}
// NOLINTEND(readability-identifier-naming)

TORCH_LIBRARY(_flash_attn2_0a1b2c3, library) {
  const std::string rest =
      "bool is_causal, int window_size_left, int window_size_right, float softcap, bool "
      "return_softmax, Generator? gen_) -> Tensor[]";
  define(library,
         "fwd(Tensor! q, Tensor k, Tensor v, Tensor(out_!)? out_, Tensor? alibi_slopes_, float "
         "p_dropout, float softmax_scale, " +
             rest);
  define(library,
         "varlen_fwd(Tensor! q, Tensor k, Tensor v, Tensor? out_, Tensor cu_seqlens_q, Tensor "
         "cu_seqlens_k, Tensor? seqused_k_, "
         "Tensor? leftpad_k_, Tensor? block_table_, Tensor? alibi_slopes_, int max_seqlen_q, int "
         "max_seqlen_k, float p_dropout, "
         "float softmax_scale, bool zero_tensors, " +
             rest);
}

TORCH_LIBRARY(_flash_attn3_0a1b2c3, library) {
  define(library,
         "fwd(Tensor q, Tensor k, Tensor v, Tensor(k_new!)? k_new=None, Tensor(v_new!)? "
         "v_new=None, Tensor? q_v=None, Tensor(out!)? out=None, "
         "Tensor? cu_seqlens_q=None, Tensor? cu_seqlens_k=None, Tensor? cu_seqlens_k_new=None, "
         "Tensor? seqused_q=None, Tensor? seqused_k=None, "
         "int? max_seqlen_q=None, int? max_seqlen_k=None, Tensor? page_table=None, Tensor? "
         "kv_batch_idx=None, Tensor? leftpad_k=None, "
         "Tensor? rotary_cos=None, Tensor? rotary_sin=None, Tensor? seqlens_rotary=None, Tensor? "
         "q_descale=None, Tensor? k_descale=None, "
         "Tensor? v_descale=None, float? softmax_scale=None, bool is_causal=False, int "
         "window_size_left=-1, int window_size_right=-1, "
         "int attention_chunk=0, float softcap=0.0, bool is_rotary_interleaved=False, Tensor? "
         "scheduler_metadata=None, int num_splits=0, "
         "bool? pack_gqa=None, int sm_margin=0) -> (Tensor(out!), Tensor, Tensor, Tensor)");
}
