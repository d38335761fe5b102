#include "core/secrets.hpp"

#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

TEST_CASE("a secret is told by its name, and a model's tokens and keys are none") {
  for (const char* name :
       {"HF_TOKEN", "env.HUGGING_FACE_HUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "OPENAI_KEY", "api_key",
        "apiKey", "--hf-token", "token", "PGPASSWORD", "DB_PASS", "GITHUB_PAT", "param.wandb_token",
        "client_secret", "HF_TOKEN_READ", "hf_token2"}) {
    CAPTURE(name);
    CHECK(is_secret(name, "abc123def"));
  }
  for (const char* name :
       {"max_new_tokens", "MAX_TOKENS", "eos_token", "pad_token_id", "token_budget", "key",
        "cache_key", "--device-key", "TOKENIZERS_PARALLELISM", "HF_TOKEN_PATH", "pass", "PWD"}) {
    CAPTURE(name);
    CHECK_FALSE(is_secret(name, "abc123def"));
  }
  CHECK_FALSE(is_secret("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"));
  CHECK_FALSE(is_secret("max_token", "1024"));
  CHECK_FALSE(is_secret("env.TOKEN_BUDGET", "10000000"));
  CHECK_FALSE(is_secret("env.SORT_KEY", "length"));
  CHECK(is_secret("password", "1024"));
}

TEST_CASE("a backend's name loses its secrets and nothing else") {
  CHECK(without_secrets("math+env.HF_TOKEN=a b,c+tile=32") == "math+env.HF_TOKEN=***+tile=32");
  CHECK(without_secrets("env.HF_TOKEN=***#2") == "env.HF_TOKEN=***#2");
  CHECK(without_secrets("env.PROXY=http://me:pw@host/x") == "env.PROXY=http://me:***@host/x");
  CHECK(without_secrets("native+env.API_KEY=native") == "native+env.API_KEY=***");
}

TEST_CASE("a secret of the command line is hidden wherever it is repeated, also in a stream") {
  Secrets secrets;
  secrets.add_arguments({"bench", "--hf-token", "hf_first", "--param", "api_key=se+cond,key",
                         "--backends=a,b+env.MY_SECRET=the-third,c"});
  CHECK(secrets.hide("hf_first, se+cond,key and the-third,c") == "***, *** and ***,c");
  CHECK(secrets.undecided_bytes("sent the-th") == 6);
  CHECK(secrets.undecided_bytes("done\n") == 0);
}

}  // namespace
}  // namespace torchlap::detail
