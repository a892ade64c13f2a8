package batch

import (
	"fmt"
	"hash/maphash"
	"math/big"
	"reflect"
	"strings"
	"time"
)

var seed = maphash.MakeSeed()

// digest is the same for equal inputs or entries. It allows for DynamoDB, which may spell a number
// otherwise and reorder a set. member is the attribute type that holds v, such as "NS".
func digest(v reflect.Value, member string) (sum uint64) {
	switch v.Kind() {
	case reflect.Invalid:
	case reflect.Interface, reflect.Pointer:
		return digest(v.Elem(), member)
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			return maphash.String(seed, fmt.Sprint(v))
		}
		member = strings.TrimPrefix(v.Type().Name(), "AttributeValueMember")
		sum = maphash.String(seed, member)
		for _, value := range v.Fields() {
			if value.CanInterface() { // it is exported
				sum = pair(sum, digest(value, member))
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			sum += pair(digest(key, ""), digest(value, ""))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return maphash.Bytes(seed, v.Bytes())
		}
		for i := range v.Len() {
			if member == "SS" || member == "NS" || member == "BS" {
				sum += digest(v.Index(i), member)
			} else {
				sum = pair(sum, digest(v.Index(i), member))
			}
		}
	case reflect.String:
		if member == "N" || member == "NS" {
			if number, ok := new(big.Rat).SetString(v.String()); ok {
				return maphash.String(seed, number.String())
			}
		}
		return maphash.String(seed, v.String())
	default:
		return maphash.String(seed, fmt.Sprint(v))
	}
	return sum
}

func pair(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }
