#!/usr/bin/env bash
# The paper's recipe against efficient.flags, at the size of BERT-Tiny. Time nothing beside it.
#   bash recipes/efficiency.sh conll2003 records english parts
# The first word is CoNLL-2003's folder, and the others are the stages to run. With RUN=echo, the
# commands are only printed.
set -euo pipefail
CONLL=$1 D=$BERTKIT_DATA O=output/efficiency RUN=${RUN:-python}
E=$O/english

# Both recipes get the same vocabulary, and the same documents to train on and to score.
records() {
  $RUN recipes/english_corpus.py "$D" "$CONLL/eng.train" $E/text.jsonl
  local text=--input_file=$E/text.jsonl,$D/corpus/en/wikitext-sentences.txt
  $RUN create_vocab.py "$text" --vocab_size=8000 --output_file=$E/vocab.txt
  local how=("$text" --vocab_file=$E/vocab.txt --holdout_fraction=0.02 --dynamic_masking --keep_repeats)
  $RUN create_pretraining_data.py "${how[@]}" --dupe_factor=3 --output_file=$E/pairs.tfrecord
  how+=(--next_sentence=false)
  $RUN create_pretraining_data.py "${how[@]}" --output_file=$E/unpacked.tfrecord
  $RUN create_pretraining_data.py "${how[@]}" --pack_documents --output_file=$E/packed.tfrecord
}

pretrain() { # the language's folder, the records, the run's name, and further flags
  $RUN run_pretraining.py --input_file=$1/$2.tfrecord --eval_file=$1/$2.holdout.tfrecord \
    --model_size=tiny --eval_batch_size=32 --output_dir=$1/$3 "${@:4}"
}

efficient() { # the same, but for the records
  pretrain $1 packed $2 --flagfile=recipes/efficient.flags --pack_documents=false "${@:3}"
}

# The paper's steps are those of 40 minutes on two cores. Its model is also scored on the packed rows.
english() {
  pretrain $E pairs paper-40 --learning_rate=1e-3 --adam_bias_correction --dropout=0 \
    --num_train_steps=20000 --num_warmup_steps=600 --eval_steps=400 --max_eval_steps=10
  $RUN run_pretraining.py --do_eval --init_checkpoint=$E/paper-40 --eval_batch_size=32 \
    --eval_file=$E/packed.holdout.tfrecord --output_dir=$E/on_packed_rows
  efficient $E efficient-4 --train_minutes=4
}

# A change that makes a step cheaper gets more steps.
parts() {
  part() {
    efficient $E parts/$1 --train_batch_size=16 --num_train_steps=$2 --num_warmup_steps=100 \
      --do_export=false "${@:3}"
  }
  part all 1000
  part bert 1000 --architecture=bert --dropout=0 --learning_rate=3e-3
  part fewer_masks 1400 --masked_lm_prob=0.15
  part falling_masks 1000 --final_masked_lm_prob=0.15
  part adam 1150 --optimizer=adam --learning_rate=3e-3
  part unpacked 1050 --input_file=$E/unpacked.tfrecord
  part long_decay 1000 --decay_proportion=0.9
  part constants 1000 --weight_decay=0.01 --adam_beta2=0.999
}

for stage in "${@:2}"; do $stage; done
