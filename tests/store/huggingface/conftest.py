import pytest
import torch
import transformers
from cases import story

from byhand.data import vocabulary

transformers.logging.disable_progress_bar()

SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
SMALL_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128}


@pytest.fixture
def stock(tmp_path):
    """Save a random model with `transformers` itself. Returns its folder."""

    def save(kind, dtype=torch.float32, shard="1GB", backend=None, tokens=None, **settings):
        backend = backend or vocabulary.byte_pairs([story(50)], 300).backend
        settings = (SMALL_GPT2 if kind == "gpt2" else SMALL) | settings
        if kind == "gpt_neox":
            del settings["num_key_value_heads"]
        settings = {
            "vocab_size": backend.get_vocab_size(),
            "bos_token_id": 1,
            "eos_token_id": 2,
        } | settings
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        folder = tmp_path / kind
        model.to(dtype).save_pretrained(folder, max_shard_size=shard)
        tokens = {"bos_token": "<bos>", "eos_token": "<eos>"} | (tokens or {})
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **tokens).save_pretrained(
            folder
        )
        return folder

    return save


@pytest.fixture
def same_as_transformers():
    """Assert that a model gives the ids, logits and greedy text that a folder gives there."""

    def check(model, folder, prompt="Zoë paints the blue door at", tokens=12, within=1e-3):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        assert not report["missing_keys"] and not report["mismatched_keys"]
        inputs = tokenizer(prompt, return_tensors="pt")
        ids = inputs["input_ids"][0].tolist()
        assert model.encode(prompt) == ids
        with torch.no_grad():
            assert abs(theirs(**inputs).logits[0].numpy() - model.logits(ids)).max() < within
        (found,) = theirs.generate(**inputs, do_sample=False, max_new_tokens=tokens)
        whole = tokenizer.decode(found, skip_special_tokens=True)
        ours = model.decode(ids) + model.generate(prompt, temperature=0, max_tokens=tokens)
        assert ours.rstrip("�") == whole.rstrip("�")  # ours holds back half a character
        return tokenizer, theirs

    return check
