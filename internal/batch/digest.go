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

// digester makes numbers that are the same for equal inputs or entries. Every batch pays for one.
type digester struct {
	// loose allows for DynamoDB, which may spell a number otherwise and reorder a set.
	loose bool
	// attribute is the type that holds the value, such as "NS", if the digester is loose.
	attribute string
}

var exactly, loosely = digester{}, digester{loose: true}

func (d digester) digest(v reflect.Value) (sum uint64) {
	switch v.Kind() {
	case reflect.Invalid:
	case reflect.Interface, reflect.Pointer:
		return d.digest(v.Elem())
	case reflect.Struct:
		return d.digestStruct(v)
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		for entry := v.MapRange(); entry.Next(); {
			key.SetIterKey(entry)
			value.SetIterValue(entry)
			sum += pair(d.digest(key), d.digest(value))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return maphash.Bytes(seed, v.Bytes())
		}
		for i := range v.Len() {
			if d.attribute == "SS" || d.attribute == "NS" || d.attribute == "BS" {
				sum += d.digest(v.Index(i))
			} else {
				sum = pair(sum, d.digest(v.Index(i)))
			}
		}
	case reflect.String:
		if d.attribute == "N" || d.attribute == "NS" {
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

func (d digester) digestStruct(v reflect.Value) uint64 {
	if v.Type() == reflect.TypeFor[time.Time]() {
		return maphash.String(seed, fmt.Sprint(v))
	}
	name := v.Type().Name()
	if d.loose {
		d.attribute = strings.TrimPrefix(name, "AttributeValueMember")
	}
	sum := maphash.String(seed, name)
	for i := range v.NumField() {
		if value := v.Field(i); value.CanInterface() { // it is exported
			sum = pair(sum, d.digest(value))
		}
	}
	return sum
}

func pair(a, b uint64) uint64 { return maphash.Comparable(seed, [2]uint64{a, b}) }
