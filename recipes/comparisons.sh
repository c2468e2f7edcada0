#!/usr/bin/env bash
# The runs behind the smaller results of the manual. Name those that you want:
#   bash recipes/comparisons.sh tiny family
# README.md, beside this, lists the data that they need. With RUN=echo, the commands are only printed.
set -euo pipefail
D=$BERTKIT_DATA RUN=${RUN:-python}
TINY=--flagfile=recipes/tiny.flags TINY_NAME=google/bert_uncased_L-2_H-128_A-2
WNUT=(--train_file="$D/ner/wnut17train.conll" --eval_file="$D/ner/emerging.dev.conll")

# BASE on 4,000 questions, and two released models. On the 6,078 questions, we and Transformers answer
# 26 differently, all on paragraphs of 279 words or more, which the two cut into different windows.
squad() {
  $RUN - "$D/squad/train-v1.1.subset.json" train-4000.json <<'END'
import json, random, sys

with open(sys.argv[1]) as file:
    squad = json.load(file)
paragraphs = [paragraph for article in squad["data"] for paragraph in article["paragraphs"]]
chosen = set(random.Random(0).sample([q["id"] for p in paragraphs for q in p["qas"]], 4000))
for paragraph in paragraphs:
    paragraph["qas"] = [q for q in paragraph["qas"] if q["id"] in chosen]
with open(sys.argv[2], "w") as file:
    json.dump(squad, file)
END
  $RUN run_squad.py --flagfile=recipes/squad_base.flags --num_train_epochs=1 \
    --train_file=train-4000.json --eval_file="$D/squad/dev-v1.1.200.json"
  $RUN run_squad.py --flagfile=recipes/squad2_base.flags --do_eval \
    --init_checkpoint=deepset/bert-base-cased-squad2 --eval_file="$D/squad/dev-v2.0.subset.json"
  $RUN run_squad.py --do_eval --eval_file="$D/squad/dev-v1.1.200.json" \
    --init_checkpoint=google-bert/bert-large-uncased-whole-word-masking-finetuned-squad
}

# Transformers 5.27 on PyTorch 2.13 had the same settings. Its programs are not in this repository.
tiny() {
  $RUN sweep.py run_classifier --flagfile=recipes/mrpc_base.flags $TINY --seeds=1,2,3 \
    --output_dir=output/tiny/mrpc
  for task in stsb rte cola wnli; do
    $RUN run_classifier.py --flagfile=recipes/${task}_base.flags $TINY --output_dir=output/tiny/$task
  done
  $RUN run_classifier.py --flagfile=recipes/sst2_base.flags $TINY --learning_rate=1e-4 \
    --num_train_epochs=1 --output_dir=output/tiny/sst2
  $RUN run_classifier.py --flagfile=recipes/qnli_base.flags $TINY --output_dir=output/tiny/qnli \
    --train_file="$D/glue_samples/QNLI/train.tsv" --eval_file="$D/glue/QNLI/dev.tsv"
  $RUN run_swag.py --flagfile=recipes/swag_base.flags $TINY --data_dir="$D/swag/small" \
    --output_dir=output/tiny/swag
  $RUN run_squad.py --flagfile=recipes/squad_base.flags $TINY --learning_rate=5e-4 \
    --num_train_epochs=2 --train_file="$D/squad/train-v1.1.subset.json" \
    --eval_file="$D/squad/xquad.en.json" --output_dir=output/tiny/squad
  $RUN sweep.py run_ner --flagfile=recipes/ner_base.flags $TINY --seeds=1,2,3 --learning_rate=5e-4 \
    --num_train_epochs=5 "${WNUT[@]}" --output_dir=output/tiny/wnut
}

# Several labels a row; and BANKING77's classes, cut down to between 5 and 150 rows.
labels() {
  for tune in false true; do
    $RUN run_classifier.py $TINY --data_dir="$D/goemotions" --columns=text,label,id --label_separator=, \
      --label_names_file="$D/goemotions/labels.txt" --learning_rate=1e-3 --num_train_epochs=2 \
      --predict_file="$D/goemotions/test.tsv" --tune_thresholds=$tune --output_dir=output/goemotions
  done
  $RUN recipes/cut_classes.py "$D/banking77/train.csv" output/cut.csv 5 150
  for weights in "" balanced; do for seed in 1 2 3; do for calibrate in false true; do
    $RUN run_classifier.py $TINY --train_file=output/cut.csv --predict_file="$D/banking77/test.csv" \
      --learning_rate=1e-3 --num_train_epochs=10 --holdout_seed=1 --seed=$seed \
      --class_weights=$weights --calibrate=$calibrate --output_dir=output/cut/$seed$weights
  done; done; done
}

# Tiny learns all 77 classes of BANKING77, and then trains for one more epoch on 70 of them. It prints
# the test accuracy on all classes and on the other 7: before, with the head kept, and with a new one.
more_training() {
  $RUN - "$D/banking77" $TINY_NAME <<'END'
import sys, pandas, bertkit

train, test = (pandas.read_csv(f"{sys.argv[1]}/{name}.csv") for name in ("train", "test"))
absent = sorted(set(train.category))[::11]
first = {"init_checkpoint": sys.argv[2], "learning_rate": 5e-4, "num_train_epochs": 2}
bertkit.train("classifier", train, **first).save("output/77")
rest = train[~train.category.isin(absent)]
second = {"init_checkpoint": "output/77", "learning_rate": 2e-5, "num_train_epochs": 1}
more = [bertkit.train("classifier", rest, keep_head=how, **second).model for how in (None, "never")]
for model in (bertkit.load("output/77"), *more):
    right = test.category == [answer.label for answer in model(test.text)]
    print(right.mean(), right[test.category.isin(absent)].mean())
END
}

# One more pass of pre-training on BANKING77's texts, and then 10 rows a class. The classifier must
# start a new pooler.
domain() {
  $RUN run_pretraining.py --input_file="$D/banking77/train.csv" --text_key=text --next_sentence=false --keep_repeats \
    --init_checkpoint=$TINY_NAME --num_train_steps=300 --learning_rate=3e-4 --output_dir=output/banking
  $RUN recipes/cut_classes.py "$D/banking77/train.csv" output/ten.csv 10 10
  $RUN sweep.py run_classifier --train_file=output/ten.csv --eval_file="$D/banking77/test.csv" \
    --seeds=1,2,3 --init_checkpoints=$TINY_NAME,output/banking --learning_rate=1e-3 --num_train_epochs=20 \
    --adam_bias_correction --eval_steps=1000 --do_export=false --output_dir=output/ten
}

family() {
  $RUN run_classifier.py --flagfile=recipes/mrpc_base.flags --adam_bias_correction \
    --init_checkpoint=FacebookAI/roberta-base --output_dir=output/mrpc_roberta
  $RUN run_classifier.py --task_name=MRPC --data_dir="$D/glue/MRPC" --adam_bias_correction \
    --init_checkpoint=answerdotai/ModernBERT-base --learning_rate=5e-5 --train_batch_size=16 \
    --num_train_epochs=2 --output_dir=output/mrpc_modernbert
  $RUN run_classifier.py --do_eval --eval_file="$D/glue/SST-2/dev.tsv" \
    --init_checkpoint=distilbert/distilbert-base-uncased-finetuned-sst-2-english
  $RUN run_squad.py --do_eval --eval_file="$D/squad/dev-v1.1.200.json" \
    --init_checkpoint=distilbert/distilbert-base-cased-distilled-squad
}

# Each question of XQuAD is ranked against its 240 paragraphs.
search() {
  $RUN run_embedding.py --init_checkpoint=$TINY_NAME --learning_rate=3e-4 --adam_bias_correction \
    --train_file="$D/squad/train-v1.1.subset.json" --eval_file="$D/squad/xquad.en.json"
}

# The table of docs/serving.md. The teacher was trained on all of SST-2, the unlabelled sentences
# included.
serving() {
  $RUN - "$D/glue/SST-2/train.tsv" <<'END'
import sys
from pathlib import Path

lines = Path(sys.argv[1]).read_text("utf-8").splitlines()
Path("few.tsv").write_text("\n".join(lines[:501]), "utf-8")
Path("unlabelled.txt").write_text("\n".join(x.split("\t")[0] for x in lines[-20000:]), "utf-8")
END
  local dev=$D/glue/SST-2/dev.tsv
  local how=(--init_checkpoint=$TINY_NAME --learning_rate=3e-4 --adam_bias_correction
    --max_seq_length=64 --train_file=few.tsv --eval_file="$dev")
  $RUN run_classifier.py "${how[@]}" --num_train_epochs=10 --output_dir=output/alone
  $RUN run_classifier.py "${how[@]}" --teacher=distilbert/distilbert-base-uncased-finetuned-sst-2-english \
    --unlabelled_file=unlabelled.txt --output_dir=output/student
  $RUN run_classifier.py --task_name=SST-2 --num_train_epochs=0.06 --learning_rate=4e-5 --adam_bias_correction
  for model in sst-2 student; do for format in onnx litert; do
    $RUN -m bertkit export output/$model --format=$format --int8 --max_seq_length=64 \
      --eval_file="$dev" --output_dir=output/$model-$format
  done; done
  $RUN - "$dev" <<'END'
import sys, time, bertkit

with open(sys.argv[1], encoding="utf-8") as file:
    texts = [line.split("\t")[0] for line in file][1:]
for name in ("sst-2", "student"):
    model = bertkit.load(f"output/{name}/saved_model")
    model(texts[0])  # the first call prepares its graph
    began = time.perf_counter()
    model(texts)
    print(name, len(texts) / (time.perf_counter() - began), "texts a second")
END
}

# Section 5.3, with CoNLL-2003 in conll2003/. BASE takes an hour on one core that has bfloat16
# instructions; on any other, set PRECISION=float32.
features() {
  $RUN run_ner.py --flagfile=recipes/ner_features_base.flags --data_dir=conll2003 --document_context=false \
    --num_train_epochs=3 --train_batch_size=32 --gradient_accumulation_steps=1 \
    --precision="${PRECISION:-bfloat16}" --eval_steps=10000 --do_train --do_eval --do_predict
  $RUN sweep.py run_ner --flagfile=recipes/ner_features_base.flags $TINY --seeds=1,2,3 \
    --feature_layers=-1,-2 --lstm_size=128 --learning_rate=1e-3 --num_train_epochs=5 "${WNUT[@]}" \
    --output_dir=output/tiny/wnut_features
}

# The first command writes 51,932 records, as Google's script does.
pretraining() {
  local out=output/wikitext base=--init_checkpoint=google-bert/bert-base-uncased
  local text=--input_file=$D/corpus/en/wikitext-sentences.txt
  $RUN create_pretraining_data.py "$text" $base --output_file=$out/all.tfrecord
  $RUN run_pretraining.py $base --do_eval --input_file=$out/all.tfrecord --max_eval_steps=64 \
    --output_dir=$out/base
  $RUN create_pretraining_data.py "$text" $base --holdout_fraction=0.1 --output_file=$out/train.tfrecord
  $RUN run_pretraining.py --input_file=$out/train.tfrecord --eval_file=$out/train.holdout.tfrecord \
    --model_size=tiny --num_train_steps=2000 --num_warmup_steps=200 --learning_rate=1e-3 \
    --output_dir=$out/tiny
}

for name in "$@"; do $name; done
