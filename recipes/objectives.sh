#!/usr/bin/env bash
# Both directions against left to right (section 5.1), at the size of BERT-Mini. It needs a GPU.
#   bash recipes/objectives.sh conll2003 records pretrain fine_tune
# The first word is CoNLL-2003's folder, and the others are the stages to run. With RUN=echo, the
# commands that train are only printed.
set -euo pipefail
CONLL=$1 D=$BERTKIT_DATA O=output/objectives RUN=${RUN:-python}

records() {
  python recipes/english_corpus.py "$D" "$CONLL/eng.train" $O/english.jsonl
  local text=--input_file=$O/english.jsonl,$D/corpus/en/wikitext-sentences.txt
  python create_vocab.py "$text" --vocab_size=8000 --output_file=$O/vocab.txt
  local how=("$text" --vocab_file=$O/vocab.txt --dupe_factor=5 --holdout_fraction=0.02)
  python create_pretraining_data.py "${how[@]}" --dynamic_masking --output_file=$O/masked.tfrecord
  python create_pretraining_data.py "${how[@]}" --objective=left_to_right --output_file=$O/ltr.tfrecord
}

# About as many passes over the text as the paper's 40. The two masked models read the same records.
pretrain() {
  model() {
    $RUN run_pretraining.py --input_file=$O/$2.tfrecord --eval_file=$O/$2.holdout.tfrecord \
      --model_size=mini --train_batch_size=128 --learning_rate=1e-3 --adam_bias_correction \
      --num_train_steps=10000 --num_warmup_steps=1000 --eval_batch_size=32 --max_eval_steps=16 \
      --output_dir=$O/$1/pretrained "${@:3}"
  }
  model nsp masked
  model no_nsp masked --next_sentence=false
  model ltr ltr
  model none masked --num_train_steps=1 --num_warmup_steps=1  # one step, at a learning rate of 0
}

fine_tune() {
  row() {
    for seed in 1 2 3; do
      local how=(--init_checkpoint=$O/$2/pretrained --seed=$seed --train_batch_size=32
        --learning_rate=5e-4 --adam_bias_correction --do_export=false "${@:3}")
      $RUN run_ner.py "${how[@]}" --data_dir="$CONLL" --document_context=false --max_seq_length=64 \
        --num_train_epochs=5 --output_dir=$O/$1/conll/seed-$seed
      $RUN run_squad.py "${how[@]}" --train_file="$D/squad/train-v1.1.subset.json" \
        --eval_file="$D/squad/xquad.en.json" --max_seq_length=256 --eval_batch_size=32 \
        --num_train_epochs=3 --output_dir=$O/$1/squad/seed-$seed
    done
  }
  for name in nsp no_nsp ltr none; do row $name $name; done
  row ltr_bilstm ltr --bilstm --lstm_size=128
}

for stage in "${@:2}"; do $stage; done
