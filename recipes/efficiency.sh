#!/usr/bin/env bash
# The paper's recipe against efficient.flags, at the size of BERT-Tiny. Time nothing beside it.
#   bash recipes/efficiency.sh conll2003 records english conll parts vietnamese scratch multilingual
# The first word is CoNLL-2003's folder, and the others are the stages to run. With RUN=echo, the
# commands are only printed.
set -euo pipefail
CONLL=$1 D=$BERTKIT_DATA O=output/efficiency RUN=${RUN:-python}
E=$O/english V=$O/vietnamese
ARTICLES=(--input_file=$D/corpus/vi/viwiki --input_format=raw --language=vi --wikipedia)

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

# Its steps are those of 40 minutes on two cores. Its model is also scored on the packed rows.
paper() { # the language's folder
  pretrain $1 pairs paper-40 --learning_rate=1e-3 --adam_bias_correction --dropout=0 \
    --num_train_steps=20000 --num_warmup_steps=600 --eval_steps=400 --max_eval_steps=10
  $RUN run_pretraining.py --do_eval --init_checkpoint=$1/paper-40 --eval_batch_size=32 \
    --eval_file=$1/packed.holdout.tfrecord --output_dir=$1/on_packed_rows
}

english() {
  paper $E
  for minutes in 4 5 40; do efficient $E efficient-$minutes --train_minutes=$minutes; done
}

# Both models did better at this learning rate than at 5e-4.
conll() {
  for name in paper-40 efficient-40; do
    for seed in 1 2 3; do
      $RUN run_ner.py --data_dir="$CONLL" --init_checkpoint=$E/$name --seed=$seed \
        --learning_rate=2e-3 --adam_bias_correction --train_batch_size=32 --max_seq_length=128 \
        --document_context=false --num_train_epochs=3 --eval_batch_size=32 --eval_steps=10000 \
        --do_export=false --output_dir=$E/conll/$name/seed-$seed
    done
  done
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

vietnamese() {
  $RUN create_vocab.py "${ARTICLES[@]}" --vocab_size=8000 --output_file=$V/vocab.txt
  local how=("${ARTICLES[@]}" --vocab_file=$V/vocab.txt --holdout_fraction=0.05 --dynamic_masking --keep_repeats)
  $RUN create_pretraining_data.py "${how[@]}" --dupe_factor=10 --output_file=$V/pairs.tfrecord
  $RUN create_pretraining_data.py "${how[@]}" --next_sentence=false --pack_documents \
    --output_file=$V/packed.tfrecord
  paper $V
  for minutes in 4 10; do efficient $V efficient-$minutes --train_minutes=$minutes; done
  efficient $V parts/constants --train_minutes=10 --weight_decay=0.01 --adam_beta2=0.999
}

# From every tenth sentence of PhoNER's training set.
tag() { # the names of models
  [ "$RUN" = echo ] || awk -v RS= -v ORS='\n\n' 'NR % 10 == 0 && ++n <= 500' \
    "$D/phoner/train_syllable.conll" >$V/500.conll
  for name in "$@"; do
    for seed in 1 2 3; do
      $RUN run_ner.py --train_file=$V/500.conll --eval_file="$D/phoner/dev_syllable.conll" \
        --init_checkpoint=$V/$name --seed=$seed --do_export=false --output_dir=$V/phoner/$name/seed-$seed
    done
  done
}

# The two roads of docs/vietnamese.md.
scratch() {
  $RUN run_pretraining.py --flagfile=recipes/efficient.flags "${ARTICLES[@]}" --vocab_size=8000 \
    --train_minutes=60 --output_dir=$V/efficient-60
  # Its one step has a learning rate of 0.
  $RUN run_pretraining.py --input_file=$V/packed.tfrecord --architecture=modernbert --model_size=tiny \
    --do_train --num_train_steps=1 --num_warmup_steps=1 --output_dir=$V/untrained
  tag efficient-{4,10,60} untrained
}

multilingual() {
  $RUN -m bertkit shrink FacebookAI/xlm-roberta-base "${ARTICLES[@]}" --min_agreement=0 \
    --output_dir=$V/shrunk
  $RUN run_pretraining.py --init_checkpoint=$V/shrunk "${ARTICLES[@]}" --pack_documents \
    --train_minutes=60 --output_dir=$V/adapted
  tag shrunk adapted
}

for stage in "${@:2}"; do $stage; done
