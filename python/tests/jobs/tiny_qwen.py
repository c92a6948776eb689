"""Qwen's processors and untrained models, around another tokenizer."""

import torch
import transformers

FAMILIES = ["qwen2_vl", "qwen2_5_vl", "qwen3_vl"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% elif part.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<|im_end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
)
TOKENS = {"vision_start": "vision_start", "vision_end": "vision_end", "image": "image_pad", "video": "video_pad"}


def processor_of(family, tokenizer_folder, most_pixels=10_000):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_folder)
    tokenizer.add_special_tokens({"additional_special_tokens": [f"<|{token}|>" for token in TOKENS.values()]})
    size = {"shortest_edge": 3136, "longest_edge": most_pixels}
    pictures = transformers.Qwen2VLImageProcessor(size=size, patch_size=16 if family == "qwen3_vl" else 14)
    of_videos = transformers.Qwen3VLVideoProcessor if family == "qwen3_vl" else transformers.Qwen2VLVideoProcessor
    videos = of_videos(size=size, fps=2, do_sample_frames=True)
    kind = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL", "qwen3_vl": "Qwen3VL"}[family]
    return getattr(transformers, f"{kind}Processor")(pictures, tokenizer, videos, chat_template=TEMPLATE)


def model_of(family, processor):
    torch.manual_seed(0)
    text = {"vocab_size": len(processor.tokenizer), "hidden_size": 24, "intermediate_size": 16, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 12, "initializer_range": 0.5}
    text |= {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 2, 2]}}
    text |= {"bos_token_id": 1, "eos_token_id": 2}
    vision = {"depth": 1, "num_heads": 2, "initializer_range": 0.1}
    if family == "qwen2_vl":
        vision |= {"embed_dim": 16, "hidden_size": 24}
    else:
        vision |= {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 24}
    vision |= {"deepstack_visual_indexes": [0]} if family == "qwen3_vl" else {}
    ids = {
        f"{name}_token_id": processor.tokenizer.convert_tokens_to_ids(f"<|{token}|>") for name, token in TOKENS.items()
    }
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=vision, **ids)
    return transformers.AutoModelForImageTextToText.from_config(config)
