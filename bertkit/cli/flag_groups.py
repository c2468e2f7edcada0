"""How --help arranges a command's flags."""

from collections.abc import Collection

MOST_USED = 12
MOST_UNGROUPED = 16
# A command's most used flags are the first of these that it has.
BY_USE = """
    train_file input_file eval_file predict_file data_dir task_name output_dir output_file
    init_checkpoint model_size num_train_epochs num_train_steps learning_rate train_batch_size
    max_seq_length dry_run overwrite vocab_file
"""
OTHER = "Specific to this command"  # all flags that are in no group
GROUPS = {
    "What to do": "do_train do_eval do_predict do_export dry_run overwrite resume_from",
    "Reading files": """
        encoding header_line quotes columns text_column text_pair_column label_column query_column
        passage_column negative_column score_column tag_column offset_units label_names_file
        label_separator literal_labels decimal_mark skip_unlabelled input_format language text_key
        wikipedia weight_column
    """,
    "The model": """
        architecture bert_config_file vocab_file do_lower_case max_seq_length add_tokens vocab_size
        strip_accents keep_underscores keep_head freeze_encoder frozen_layers dropout
    """,
    "The optimizer": """
        recipe seed num_warmup_steps warmup_proportion learning_rate_schedule decay_proportion
        final_learning_rate adam_bias_correction adam_beta1 adam_beta2 adam_epsilon weight_decay
        max_grad_norm optimizer
    """,
    "Scores and checkpoints": """
        eval_steps max_eval_steps keep_best best_by patience holdout_seed holdout_method
        holdout_fraction group_column time_column positive_label save_checkpoints_steps
        keep_checkpoint_max
    """,
    "Few labels": "classes learn_class_names unlabelled_file labelling_checkpoint retype_rows",
    "Distillation": "teacher teacher_weight teacher_temperature",
    "Devices and memory": """
        backend device num_replicas precision gradient_accumulation_steps eval_batch_size
        predict_batch_size skip_padding static_shapes deterministic
    """,
    "TPUs": "tpu tpu_zone gcp_project use_tpu tpu_name master num_tpu_cores iterations_per_loop",
}


def titles(names: Collection[str]) -> dict[str, str]:
    """Returns the heading of each flag, in the order in which they are listed."""
    if len(names) <= MOST_UNGROUPED:
        return dict.fromkeys(names, "Flags")
    headings = dict.fromkeys(
        [name for name in BY_USE.split() if name in names][:MOST_USED], "Flags"
    )
    grouped = {name: title for title, group in GROUPS.items() for name in group.split()}
    headings |= {name: OTHER for name in names if name not in headings and name not in grouped}
    return headings | {n: title for n, title in grouped.items() if n in names and n not in headings}
