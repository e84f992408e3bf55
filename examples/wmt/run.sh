#!/usr/bin/env bash
# The Mask-Predict paper's recipe: a teacher, distillation, and a base CMLM. NOT RUN AT FULL SIZE.
# PAIR is wmt14-en-de, wmt16-en-ro or wmt17-en-zh. The batches are for 8 GPUs: 8 * 8,192 * 2 tokens an update.
case ${PAIR:=wmt14-en-de} in
  wmt14-en-de) teacher=transformer_vaswani_wmt_en_de_big ;;
  wmt16-en-ro | wmt17-en-zh) teacher=transformer ;;
  *) echo "PAIR must be wmt14-en-de, wmt16-en-ro or wmt17-en-zh" >&2; exit 2 ;;
esac
source "$(dirname "$0")/../common.sh" "$@"

if stage data; then
  download "$PAIR"
  once data mocamp prepare --train "$corpus/train.jsonl.gz" --valid "$corpus/valid.jsonl.gz" \
    --test "$corpus/test.jsonl.gz" --source-lang en --target-lang "${PAIR##*-}" --max-target-positions 256 --out data
fi

export AVERAGE=5
paper=(--max-tokens 8192 --update-freq "${UPDATE_FREQ:-2}" --lr 5e-4 --adam-betas '(0.9, 0.999)' --adam-eps 1e-6
  --dropout 0.3 --weight-decay 0.01 --label-smoothing 0.1 --share-all-embeddings)

if stage teacher; then
  train teacher data 300000 10000 --task seq2seq --criterion seq2seq --arch $teacher "${paper[@]}"
  evaluate teacher teacher "bleu chrf"
fi

if stage distill; then
  once distilled mocamp distill data --teacher teacher --out distilled  # --shard I/N spreads this over GPUs
fi

if stage cmlm; then
  train cmlm distilled 300000 10000 --task cmlm --criterion cmlm --arch cmlm_base "${paper[@]}" \
    --cmlm-post-norm --apply-bert-init --{encoder,decoder}-learned-pos --no-scale-embedding --activation-fn gelu
  for passes in 1 4 10; do
    BASELINE=teacher evaluate cmlm-$passes-passes cmlm "bleu chrf" --passes $passes --lengths 5
  done
fi
