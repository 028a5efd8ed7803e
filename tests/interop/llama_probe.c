/* Exposes stock llama.cpp to the Python tests, with an F32 cache and no flash attention. */
#include "tests/interop/probe_io.h"

#include <llama.h>
#include <string.h>

static void tokenize(const struct llama_vocab *vocab)
{
    uint32_t size;
    for (char *text; (text = read_record(&size)); free(text)) {
        int32_t room = 3 * (int32_t)size + 8;
        llama_token *ids = malloc((size_t)room * sizeof *ids); /* NOLINT(clang-analyzer-optin.taint.TaintedAlloc) */
        int32_t count = llama_tokenize(vocab, text, (int32_t)size, ids, room, false, false);
        require(count >= 0, "too many tokens");
        write_record(ids, (size_t)count * sizeof *ids);
        free(ids);
    }
}

static void run(struct llama_model *model, struct llama_adapter_lora *adapter, const llama_token *ids, int32_t length)
{
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = (uint32_t)length;
    params.n_threads = params.n_threads_batch = 1;
    params.type_k = params.type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = llama_init_from_model(model, params);
    require(context != NULL, "cannot create a context");
    require(!adapter || llama_set_adapters_lora(context, &adapter, 1, &(float){1}) == 0, "cannot apply the adapter");

    struct llama_batch batch = llama_batch_init(length, 0, 1);
    batch.n_tokens = length;
    for (int32_t i = 0; i < length; i++) {
        batch.token[i] = ids[i];
        batch.pos[i] = i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = 1;
    }
    require(llama_decode(context, batch) == 0, "cannot decode");
    size_t vocabulary = (size_t)llama_vocab_n_tokens(llama_model_get_vocab(model));
    write_record(llama_get_logits(context), (size_t)length * vocabulary * sizeof(float));
    llama_batch_free(batch);
    llama_free(context);
}

int main(int argc, char **argv)
{
    require(argc == 3 || argc == 4, "expected a mode, a model and perhaps an adapter");
    llama_backend_init();
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = strcmp(argv[1], "tokens") == 0;
    params.check_tensors = true;
    struct llama_model *model = llama_model_load_from_file(argv[2], params);
    require(model != NULL, "cannot load the model");

    struct llama_adapter_lora *adapter = argc == 4 ? llama_adapter_lora_init(model, argv[3]) : NULL;
    require(argc == 3 || adapter, "cannot load the adapter");

    uint32_t size;
    if (params.vocab_only)
        tokenize(llama_model_get_vocab(model));
    else
        for (llama_token *ids; (ids = read_record(&size)); free(ids))
            run(model, adapter, ids, (int32_t)(size / sizeof *ids));
    llama_model_free(model);
    return 0;
}
