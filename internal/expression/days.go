package expression

import (
	"math"
	"regexp"
	"strconv"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
)

// withoutDaysFunction is put around the argument of duration. An expression cannot spell the name.
const withoutDaysFunction = "@withoutDays"

// maxDurationText is far above the length of any real duration.
const maxDurationText = 256

var (
	daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)
	hoursIn     = map[byte]time.Duration{'d': 24, 'w': 7 * 24}
)

// withoutDays rewrites the days and weeks of a duration in a unit that CEL knows. It leaves what is malformed for CEL to refuse.
func withoutDays(v ref.Val) ref.Val {
	if length(v) == 0 || length(v) > maxDurationText {
		return v
	}
	return types.String(daysOrWeeks.ReplaceAllStringFunc(text(v), func(part string) string {
		number, factor := part[:len(part)-1], hoursIn[part[len(part)-1]]
		hours, err := time.ParseDuration(number + "h")
		if err != nil || hours > math.MaxInt64/factor {
			return part
		}
		return strconv.FormatInt(int64(hours)*int64(factor), 10) + "ns"
	}))
}
