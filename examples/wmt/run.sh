#!/usr/bin/env bash
# The Mask-Predict paper's recipe: a teacher, distillation, and a base CMLM. NOT RUN AT FULL SIZE.
# The README lists the values of PAIR. The batches are for 8 GPUs: 8 * 8,192 * 2 tokens an update.
case ${PAIR:=wmt14-en-de} in
  wmt14-en-de | wmt14-de-en | wmt17-en-zh | wmt17-zh-en) teacher=transformer_vaswani_wmt_en_de_big ;;
  wmt16-en-ro | wmt16-ro-en) teacher=transformer ;;
  *) echo "PAIR must be wmt14-en-de, wmt14-de-en, wmt16-en-ro, wmt16-ro-en, wmt17-en-zh or wmt17-zh-en" >&2; exit 2 ;;
esac
IFS=- read -r _ source_lang target_lang <<< "$PAIR"
case $target_lang in
  de) papers_tokenizer=moses-compound ;;
  zh) papers_tokenizer=zh ;;
  *) papers_tokenizer=moses ;;
esac
source "$(dirname "$0")/../common.sh" "$@"

# Scores as `evaluate` does, and then by the BLEU that the paper reports.
report() {  # NAME MODEL GENERATE_FLAGS...
  evaluate "$1" "$2" "bleu chrf" "${@:3}"
  mocamp score --hyp "$1.txt" --ref data/test.jsonl --tokenize $papers_tokenizer --language "$target_lang"
}

if stage data; then
  download "$PAIR"
  once data mocamp prepare --train "$corpus/train.jsonl.gz" --valid "$corpus/valid.jsonl.gz" \
    --test "$corpus/test.jsonl.gz" --source-lang "$source_lang" --target-lang "$target_lang" \
    --max-target-positions 256 --out data
fi

export AVERAGE=5
paper=(--max-tokens 8192 --update-freq "${UPDATE_FREQ:-2}" --lr 5e-4 --adam-betas '(0.9, 0.999)' --adam-eps 1e-6
  --dropout 0.3 --weight-decay 0.01 --label-smoothing 0.1 --share-all-embeddings)

if stage teacher; then
  train teacher data 300000 10000 --task seq2seq --criterion seq2seq --arch $teacher "${paper[@]}"
  report teacher teacher
fi

if stage distill; then
  once distilled mocamp distill data --teacher teacher --out distilled  # --shard I/N spreads this over GPUs
fi

train_cmlm() {  # NAME DATA
  train "$1" "$2" 300000 10000 --task cmlm --criterion cmlm --arch cmlm_base "${paper[@]}" \
    --cmlm-post-norm --apply-bert-init --{encoder,decoder}-learned-pos --no-scale-embedding --activation-fn gelu
}

if stage cmlm; then
  train_cmlm cmlm distilled
  for passes in 1 4 10; do
    BASELINE=teacher report cmlm-$passes-passes cmlm --passes $passes --lengths 5
  done
fi

if extra_stage raw; then  # the same model on the corpus's own targets, set against the distilled one
  train_cmlm cmlm-raw data
  for passes in 1 4 10; do
    BASELINE=cmlm-$passes-passes report cmlm-raw-$passes-passes cmlm-raw --passes $passes --lengths 5
  done
fi
