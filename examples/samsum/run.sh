#!/usr/bin/env bash
# SAMSum: fine-tune a pretrained model, and calibrate it with MoCa's defaults beside a control that goes on with
# likelihood training. The default is t5-small, briefly, for a CPU. FULL=1 takes bart-large, and wants a GPU.
source "$(dirname "$0")/../common.sh" "$@"

# `rate` is MoCa's default for the model, which the control must be told.
if [ -n "${FULL:-}" ]; then
  model=${MODEL:-facebook/bart-large} prefix=() finetune=(5000 100 --batch-size 16 --lr 3e-5) updates=2000 rate=2e-5
else
  model=${MODEL:-google-t5/t5-small} prefix=(--prefix "summarize: ") updates=300 rate=1.5e-4
  finetune=(160 10 --max-tokens 1024 --lr 1e-3 --{,attention-,activation-}dropout=0)
fi
seed=${SEED:-2}  # fine-tuning has seed 1, and the same seed would repeat its batches
pairs=(--train "$corpus/train.jsonl.gz" --valid "$corpus/valid.jsonl.gz")
search=(--beam 4 --length-penalty 1 --fast)  # every model is tested alike, whatever `calibrate` chose
sample=(--valid-sample-size 300)  # decoding all 818 validation dialogues takes minutes on a CPU
likelihood=(--task seq2seq --lr-scheduler polynomial_decay --validate-interval 1000 --save-interval 1000 "${sample[@]}")

if stage data; then
  download samsum
  once pretrained mocamp import "$model" ${prefix[@]+"${prefix[@]}"} --beam 4 --max-len-b 100 --out pretrained
  once data mocamp prepare "${pairs[@]}" --test "$corpus/test.jsonl.gz" --tokenizer-from pretrained \
    --max-source-positions 512 --out data
fi

if stage finetune; then
  train finetuned data "${finetune[@]}" "${likelihood[@]}" --finetune-from-model pretrained --max-source-positions 512
  evaluate finetuned finetuned rouge "${search[@]}"
fi

if stage control; then  # the same batches at the same rates, so any difference comes from the ranking loss
  train "control-$seed" data $updates $((updates / 20)) "${likelihood[@]}" --finetune-from-model finetuned \
    --max-tokens 1024 --lr $rate --{,attention-,activation-}dropout=0 --seed "$seed"
  BASELINE=finetuned evaluate "control-$seed" "control-$seed" rouge "${search[@]}"
fi

calibrate() {  # NAME FLAGS...
  SHORTEN=$updates drive "$1" calibrate finetuned "${pairs[@]}" --save-interval-updates $updates "${sample[@]}" \
    --seed "$seed" "${@:2}"
  BASELINE=control-$seed evaluate "$1" "$1" rouge "${search[@]}"
}

if stage moca; then
  calibrate "calibrated-$seed"
fi

if extra_stage momentum; then
  calibrate "momentum-1-$seed" --moca-momentum 1
  calibrate "momentum-0-$seed" --moca-momentum 0
fi
