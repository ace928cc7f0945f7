# From the repository's root: build/troupe plan examples/long_context.yaml --device_memory 96GB
# A 32B model on rows of 16,384 tokens, with 8 GPUs. This layout does not fit in 96 GB; the plan offers some that do.
model_name_or_path: Qwen/Qwen2.5-32B
max_length: 16384
bf16: true

num_processes: 8
tensor_parallel_size: 2
zero_stage: 2
gradient_checkpointing: true
per_device_train_batch_size: 1
gradient_accumulation_steps: 2
