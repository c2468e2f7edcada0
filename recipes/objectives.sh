#!/usr/bin/env bash
# Both directions against left to right (section 5.1), at the size of BERT-Tiny.
#   bash recipes/objectives.sh conll2003 records pretrain fine_tune
# The first word is CoNLL-2003's folder, and the others are the stages to run. MODELS="nsp none" runs
# only those models, so that each core can take some. With RUN=echo, the commands are only printed.
set -euo pipefail
CONLL=$1 D=$BERTKIT_DATA O=output/objectives RUN=${RUN:-python}
MODELS=${MODELS:-nsp no_nsp ltr none}
for name in $MODELS; do
  case $name in
    nsp | no_nsp | ltr | none) ;;
    *) echo "Error: MODELS has $name. Choose from nsp, no_nsp, ltr and none." >&2 && exit 1 ;;
  esac
done

records() {
  $RUN recipes/english_corpus.py "$D" "$CONLL/eng.train" $O/english.jsonl
  local text=--input_file=$O/english.jsonl,$D/corpus/en/wikitext-sentences.txt
  $RUN create_vocab.py "$text" --vocab_size=4000 --output_file=$O/vocab.txt
  for length in 32 128; do
    local how=("$text" --vocab_file=$O/vocab.txt --holdout_fraction=0.02 --max_seq_length=$length --dupe_factor=3 --trim_pairs --keep_repeats)
    $RUN create_pretraining_data.py "${how[@]}" --dynamic_masking --output_file=$O/masked$length.tfrecord
    $RUN create_pretraining_data.py "${how[@]}" --objective=left_to_right --output_file=$O/ltr$length.tfrecord
  done
}

# Short records and then long ones, as in the paper: on long ones alone, a masked model this small
# has hardly begun to use its context after 8,000 steps. The two masked models read the same records.
pretrain() {
  phase() { # the records, their length, and further flags
    $RUN run_pretraining.py --input_file=$O/$1$2.tfrecord --eval_file=$O/$1$2.holdout.tfrecord \
      --train_batch_size=$((4096 / $2)) --learning_rate=1e-3 --adam_bias_correction \
      --num_train_steps=6500 --num_warmup_steps=500 --eval_steps=500 --eval_batch_size=32 \
      --max_eval_steps=16 "${@:3}"
  }
  model() {
    phase $2 32 --model_size=tiny --stop_at_step=4000 --do_export=false --output_dir=$O/$1/short "${@:3}"
    phase $2 128 --resume_from=$O/$1/short --output_dir=$O/$1/pretrained "${@:3}"
  }
  for name in $MODELS; do
    case $name in
      nsp) model nsp masked ;;
      no_nsp) model no_nsp masked --next_sentence=false ;;
      ltr) model ltr ltr ;;
      none) # one step, at a learning rate of 0
        phase masked 128 --model_size=tiny --num_train_steps=1 --num_warmup_steps=1 \
          --output_dir=$O/none/pretrained
        ;;
    esac
  done
}

# At the length of pre-training, so that every position has been trained.
fine_tune() {
  row() {
    for seed in 1 2 3; do
      local how=(--init_checkpoint=$O/$2/pretrained --seed=$seed --train_batch_size=32
        --max_seq_length=128 --learning_rate=5e-4 --adam_bias_correction --eval_batch_size=32
        --eval_steps=10000 --do_export=false "${@:3}")
      $RUN run_ner.py "${how[@]}" --data_dir="$CONLL" --document_context=false \
        --num_train_epochs=3 --output_dir=$O/$1/conll/seed-$seed
      $RUN run_squad.py "${how[@]}" --train_file="$D/squad/train-v1.1.subset.json" \
        --eval_file="$D/squad/xquad.en.json" --doc_stride=80 --max_query_length=32 \
        --num_train_epochs=2 --output_dir=$O/$1/squad/seed-$seed
    done
  }
  for name in $MODELS; do
    row "$name" "$name"
    if [ "$name" = ltr ]; then row ltr_bilstm ltr --bilstm --lstm_size=64; fi
  done
}

for stage in "${@:2}"; do $stage; done
